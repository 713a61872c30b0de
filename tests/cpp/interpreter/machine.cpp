#include "interpreter/machine.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>
#include <numeric>

#include "interpreter/arithmetic.h"
#include "interpreter/registers.h"
#include "interpreter/requirements.h"
#include "interpreter/watched_array.h"

namespace tenun::test {
namespace {

using kernel::Fragment;
using kernel::Instruction;
using kernel::Opcode;
using kernel::Space;
using kernel::ValueId;

/// Threads in a row.
struct Run {
  int64_t first;
  int64_t end;

  bool operator==(const Run&) const = default;
};

/// The threads that execute an instruction, in runs that are as long as can be.
using Active = std::vector<Run>;

template <typename Condition>
Active those_of(const Active& active, const Condition& condition) {
  Active chosen;
  for (const auto [first, end] : active) {
    for (int64_t thread = first; thread < end; ++thread) {
      if (!condition(thread)) continue;
      if (chosen.empty() || chosen.back().end != thread) chosen.push_back({thread, thread});
      ++chosen.back().end;
    }
  }
  return chosen;
}

float as_float(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }

/// An element of a CopyAsync that has yet to land.
struct Copy {
  int64_t array;
  int64_t at;
  uint64_t bits;
};
/// A thread's copies in batches, of which the last is open.
using Copies = std::deque<std::vector<Copy>>;

/// To the nearest, and away from zero at a tie.
uint64_t rounded_to_tf32(uint64_t bits) { return std::isnan(as_float(bits)) ? bits : (bits + 0x1000) & 0xffffe000; }

class Machine {
 public:
  Machine(const kernel::Kernel& kernel, const Target& target, std::span<const BufferView> arguments)
      : kernel_(kernel), target_(target), registers_(kernel, target.subgroup_threads), everyone_{{0, kernel.threads}} {
    arrays_.reserve(kernel.arrays.size());
    for (size_t id = 0; id < kernel.arrays.size(); ++id) {
      arrays_.emplace_back(kernel.arrays[id], id < arguments.size() ? arguments[id] : BufferView{});
    }
  }

  void run() {
    try {
      for (task_ = 0; task_ < kernel_.tasks; ++task_) {
        first_phase_ = ++phase_;
        iterations_.assign(kernel_.threads, 0);
        copies_.assign(target_.has_async_copies ? kernel_.threads : 0, Copies(1));
        run_block(0, static_cast<ValueId>(kernel_.body.size()), everyone_);
      }
    } catch (const Fault& fault) {
      throw Fault("in task {}, '{}' {}", task_, to_text(kernel_, current_), fault.what());
    }
    for (size_t output = 0; output < arrays_.size(); ++output) {
      for (size_t other = 0; kernel_.arrays[output].space == Space::Output && other < arrays_.size(); ++other) {
        if (other != output && arrays_[output].overlaps(arrays_[other])) throw Fault("@{} overlaps @{}", output, other);
      }
    }
  }

 private:
  int64_t as_index(uint64_t bits) const {
    return kernel_.index_type == DType::I32 ? static_cast<int32_t>(bits) : static_cast<int64_t>(bits);
  }
  int64_t lanes_of(ValueId id) const { return id == kernel::kNone ? 0 : kernel_.body[id].type.lanes; }

  void run_block(ValueId first, ValueId end, const Active& active) {
    for (ValueId id = first; id < end; ++id) {
      const Instruction& instruction = kernel_.body[current_ = id];
      if (instruction.opcode == Opcode::Loop) {
        run_loop(id, active);
        id = registers_.end_of(id);
      } else if (instruction.opcode == Opcode::If) {
        const uint64_t* condition = registers_[instruction.operands[0]];
        const Active inside = those_of(active, [&](int64_t thread) { return condition[thread] != 0; });
        if (!inside.empty()) run_block(id + 1, registers_.end_of(id), inside);
        id = registers_.end_of(id);
      } else if (instruction.opcode == Opcode::Barrier) {
        if (active != everyone_) throw Fault("is not reached by all threads together");
        ++phase_;
      } else {
        for (const Run run : active) execute(id, run);
      }
    }
  }

  void run_loop(ValueId loop, Active active) {
    const uint64_t* counts = registers_[kernel_.body[loop].operands[0]];
    uint64_t* counters = registers_[loop];
    for (int64_t counter = 0;; ++counter) {
      current_ = loop;
      active = those_of(active, [&](int64_t thread) {
        if (counter >= as_index(counts[thread])) return false;
        if (++iterations_[thread] > target_.max_iterations) {
          throw Fault("takes thread {} past the target's {} iterations", thread, target_.max_iterations);
        }
        counters[thread] = counter;
        return true;
      });
      if (active.empty()) return;
      run_block(loop + 1, registers_.end_of(loop), active);
    }
  }

  void execute(ValueId id, Run run) {
    const Instruction& instruction = kernel_.body[id];
    const bool on_fragments = instruction.type.fragment != Fragment::None;
    if (on_fragments || instruction.opcode == Opcode::Exchange) {
      const int64_t width = target_.subgroup_threads;
      if (run.first % width != 0 || run.end % width != 0) {
        throw Fault("is not reached by all threads of a subgroup together, but by {} to {}", run.first, run.end - 1);
      }
      if (on_fragments) run = {run.first / width, run.end / width};
    }
    const int64_t lanes = on_fragments ? instruction.type.rows() * instruction.type.columns() : instruction.type.lanes;
    const int64_t begin = run.first * lanes;
    const int64_t count = (run.end - run.first) * lanes;
    const auto part = [&](ValueId value) { return value == kernel::kNone ? nullptr : registers_[value] + begin; };
    const auto [a, b, c] = instruction.operands;
    const auto operation = [&] {
      const auto& operands = instruction.operands;
      return Operation{part(id), {part(operands[0]), part(operands[1]), part(operands[2])}, count};
    };
    switch (instruction.opcode) {
      case Opcode::Constant: std::fill_n(part(id), count, instruction.immediate); return;
      case Opcode::Task: std::fill_n(part(id), count, task_); return;
      case Opcode::Thread: std::iota(part(id), part(id) + count, run.first); return;
      case Opcode::Compute:
        return compute(instruction.op, kernel_.body[a].type.dtype, instruction.type.dtype, operation());
      case Opcode::Fma: return multiply_add(instruction.type.dtype, target_.has_fma, operation());
      case Opcode::FragmentFma: return multiply_fragments(id, run);
      case Opcode::Variable:
      case Opcode::Read: std::copy_n(part(a), count, part(id)); return;
      case Opcode::Write: std::copy_n(part(b), count, part(a)); return;
      case Opcode::Load: return access(instruction, run, registers_[id]);
      case Opcode::Store:
      case Opcode::CopyAsync: return access(instruction, run, registers_[c]);
      case Opcode::AwaitCopies: return await_copies(instruction.immediate, run);
      case Opcode::LoadFragment: return access_fragments(instruction, run, registers_[id]);
      case Opcode::StoreFragment: return access_fragments(instruction, run, registers_[c]);
      case Opcode::Prefetch: return;
      default: return rearrange(instruction, run, registers_[id]);
    }
  }

  void rearrange(const Instruction& instruction, Run run, uint64_t* result) {
    const uint64_t* a = registers_[instruction.operands[0]];
    const uint64_t* b = registers_[instruction.operands[1]];
    const int64_t lanes = instruction.type.lanes;
    const int64_t width = lanes_of(instruction.operands[0]);
    const int64_t immediate = instruction.immediate;
    const auto fill = [&](const auto& element) {
      for (int64_t lane = 0; lane < lanes; ++lane) {
        for (int64_t thread = run.first; thread < run.end; ++thread)
          result[thread * lanes + lane] = element(thread, lane);
      }
    };
    switch (instruction.opcode) {
      case Opcode::Lanes: return fill([](int64_t /*thread*/, int64_t lane) { return lane; });
      case Opcode::Splat: return fill([=](int64_t thread, int64_t /*lane*/) { return a[thread]; });
      case Opcode::Extract:
        return fill([&](int64_t thread, int64_t lane) {
          const auto from = static_cast<int64_t>(
              instruction.operands[1] == kernel::kNone ? immediate : b[thread * width + lane] % width);
          if (from < 0 || from >= width) throw Fault("has no lane {} to take", from);
          return a[thread * width + from];
        });
      case Opcode::Exchange: return fill([=](int64_t thread, int64_t /*lane*/) { return a[thread ^ immediate]; });
      case Opcode::Shuffle:
        return fill([&](int64_t thread, int64_t lane) {
          const int64_t from = kernel_.shuffles[immediate][lane];
          if (from < 0 || from >= 2 * width) throw Fault("has no lane {} to take", from);
          return from < width ? a[thread * width + from] : b[thread * width + from - width];
        });
      default: throw Fault("is unknown to the interpreter");
    }
  }

  void access(const Instruction& instruction, Run run, uint64_t* values) {
    WatchedArray& array = arrays_[instruction.immediate];
    const uint64_t* offsets = registers_[instruction.operands[0]];
    const uint64_t* masks = registers_[instruction.operands[1]];
    const int64_t lanes = instruction.type.lanes;
    const bool scattered = lanes_of(instruction.operands[0]) > 1;
    const bool masked_by_lane = lanes_of(instruction.operands[1]) > 1;
    const bool aligned = target_.is_gpu() && lanes > 1 && !scattered;
    const bool loads = instruction.opcode == Opcode::Load;
    const int64_t constant = target_.is_gpu() ? displacement(kernel_, instruction.operands[0]) : 0;
    const int64_t least_offset = constant > 0 ? constant : INT64_MIN;
    for (int64_t thread = run.first; thread < run.end; ++thread) {
      const Visitor visitor{static_cast<int32_t>(thread), phase_, first_phase_};
      for (int64_t lane = 0, element = thread * lanes; lane < lanes; ++lane, ++element) {
        if (masks != nullptr && masks[masked_by_lane ? element : thread] == 0) {
          if (loads) values[element] = 0;
          continue;
        }
        const int64_t at = scattered ? as_index(offsets[element]) : as_index(offsets[thread] + lane);
        if (aligned && lane == 0 && (at % lanes != 0 || array.origin() % target_.vector_bytes != 0)) {
          throw Fault("is misaligned, at element {} of an array that begins at byte {}", at, array.origin());
        }
        if (at - lane < least_offset) throw Fault("adds its displacement to a negative offset");
        if (loads) {
          values[element] = array.load(at, visitor);
        } else if (instruction.opcode == Opcode::CopyAsync) {
          array.store(at, UINT64_MAX, visitor);
          copies_[thread].back().push_back({instruction.immediate, at, values[element]});
        } else {
          array.store(at, values[element], visitor);
        }
      }
    }
  }

  /// A copy spoils its place as early as it may, and lands as late.
  void await_copies(int64_t pending, Run run) {
    for (int64_t thread = run.first; thread < run.end; ++thread) {
      Copies& batches = copies_[thread];
      for (; std::ssize(batches) > pending; batches.pop_front()) {
        for (const auto [array, at, bits] : batches.front())
          arrays_[array].store(at, bits, {static_cast<int32_t>(thread), phase_, first_phase_});
      }
      batches.emplace_back();
    }
  }

  /// Fragments of every type are held as F32.
  void access_fragments(const Instruction& instruction, Run subgroups, uint64_t* values) {
    WatchedArray& array = arrays_[instruction.immediate];
    const DType dtype = instruction.type.dtype;
    const int64_t width = target_.subgroup_threads;
    const int64_t stride = as_index(kernel_.body[instruction.operands[1]].immediate);
    const bool transposed = instruction.type.is_transposed();
    const int64_t columns = instruction.type.columns();
    const int64_t elements = instruction.type.rows() * columns;
    for (int64_t subgroup = subgroups.first; subgroup < subgroups.end; ++subgroup) {
      const uint64_t* offsets = registers_[instruction.operands[0]] + subgroup * width;
      if (std::count(offsets, offsets + width, *offsets) != width) throw Fault("has unequal offsets in a subgroup");
      const int64_t offset = as_index(*offsets);
      if (offset * size_of(dtype) % 16 != 0) throw Fault("is misaligned, at element {}", offset);
      const Visitor visitor{Visitor::subgroup(subgroup), phase_, first_phase_};
      for (int64_t element = 0; element < elements; ++element) {
        const int64_t row = element / columns;
        const int64_t column = element % columns;
        const int64_t at = offset + (transposed ? column * stride + row : row * stride + column);
        uint64_t& value = values[subgroup * elements + element];
        if (instruction.opcode == Opcode::LoadFragment) {
          const uint64_t bits = array.load(at, visitor);
          value = bits == 0 ? 0 : cast({dtype, bits}, DType::F32).bits;
          if (dtype == DType::F32) value = rounded_to_tf32(value);
        } else {
          array.store(at, value, visitor);
        }
      }
    }
  }

  void multiply_fragments(ValueId id, Run subgroups) {
    const Instruction& instruction = kernel_.body[id];
    const int64_t m = instruction.type.unit.m;
    const int64_t n = instruction.type.unit.n;
    const int64_t k = instruction.type.unit.k;
    std::vector<float> total(n);
    for (int64_t row = subgroups.first * m; row < subgroups.end * m; ++row) {
      const uint64_t* left = registers_[instruction.operands[0]] + row * k;
      const uint64_t* right = registers_[instruction.operands[1]] + row / m * k * n;
      const uint64_t* sums = registers_[instruction.operands[2]] + row * n;
      std::transform(sums, sums + n, total.begin(), as_float);
      for (int64_t inner = 0; inner < k; ++inner) {
        for (int64_t column = 0; column < n; ++column)
          total[column] += as_float(left[inner]) * as_float(right[inner * n + column]);
      }
      std::ranges::transform(total, registers_[id] + row * n, [](float sum) { return std::bit_cast<uint32_t>(sum); });
    }
  }

  const kernel::Kernel& kernel_;
  const Target& target_;
  Registers registers_;
  std::vector<WatchedArray> arrays_;
  Active everyone_;
  int64_t task_ = 0;
  ValueId current_ = 0;
  uint32_t phase_ = 0;
  uint32_t first_phase_ = 0;
  std::vector<int64_t> iterations_;
  std::vector<Copies> copies_;
};

}  // namespace

void interpret(const kernel::Kernel& kernel, const Target& target, std::span<const BufferView> arguments) {
  check_requirements(kernel, target);
  Machine(kernel, target, arguments).run();
}

}  // namespace tenun::test
