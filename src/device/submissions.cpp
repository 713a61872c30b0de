#include "device/submissions.h"

#include <algorithm>

#include "graph/shape.h"

namespace tenun {
namespace {

using kernel::Instruction;
using kernel::Opcode;

/// For a loop whose count only the data tells.
constexpr int64_t kUnknownIterations = 1024;
/// An element from memory, which is mostly found in a cache.
constexpr double kAccessSteps = 16;
/// The multiply-adds that a matrix unit does in the time of one operation, at least.
constexpr double kMatrixSpeed = 2;

double steps_of(const kernel::Kernel& kernel, const Instruction& instruction, const Target& target) {
  switch (instruction.opcode) {
    case Opcode::Compute:
    case Opcode::Fma:
    case Opcode::Exchange: return instruction.type.lanes;
    case Opcode::FragmentFma: {
      const MatmulInstruction& unit = instruction.type.unit;
      return unit.m * unit.n * unit.k / kMatrixSpeed / static_cast<double>(target.subgroup_threads);
    }
    case Opcode::Load:
    case Opcode::Store:
      return instruction.type.lanes *
             (kernel.arrays[instruction.immediate].space == kernel::Space::Shared ? 1 : kAccessSteps);
    case Opcode::Barrier: return kAccessSteps;
    default: return 0;
  }
}

}  // namespace

Workload::Workload(const kernel::Kernel& kernel, const Target& target)
    : tasks(kernel.tasks), wave_tasks(ceil_div(target.threads, kernel.threads)), wave_steps(1) {
  std::vector<double> runs = {1};  // Of each open block.
  for (const Instruction& instruction : kernel.body) {
    wave_steps += runs.back() * steps_of(kernel, instruction, target);
    if (instruction.opcode == Opcode::End) runs.pop_back();
    if (instruction.opcode == Opcode::If) runs.push_back(runs.back());
    if (instruction.opcode != Opcode::Loop) continue;
    const Instruction& count = kernel.body[instruction.operands[0]];
    const int64_t most = (count.opcode == Opcode::Constant ? count : instruction).immediate;
    runs.push_back(runs.back() * static_cast<double>(most > 0 ? most : kUnknownIterations));
  }
}

std::vector<Submission> split_into_submissions(std::span<const Workload> programs) {
  std::vector<Submission> submissions;
  double room = 0;
  for (size_t program = 0; program < programs.size(); ++program) {
    const Workload& work = programs[program];
    for (int64_t first = 0; first < work.tasks;) {
      if (room < work.wave_steps) {
        submissions.emplace_back();
        room = kMaxSubmissionSteps;
      }
      const int64_t waves = std::max<int64_t>(1, static_cast<int64_t>(room / work.wave_steps));
      const int64_t count = std::min({work.tasks - first, waves * work.wave_tasks, work.max_launch_tasks});
      submissions.back().push_back({program, first, count});
      room -= static_cast<double>(ceil_div(count, work.wave_tasks)) * work.wave_steps;
      first += count;
    }
  }
  return submissions;
}

}  // namespace tenun
