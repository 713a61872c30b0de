#include "device/vulkan/loop_limit.h"

#include "kernel/builder.h"

namespace tenun::vulkan {
namespace {

using kernel::Builder;
using kernel::Opcode;
using kernel::Space;
using kernel::Value;

/// Runs a loop as often as the second element of an I32 array says, and stores in the first how often it fell short.
kernel::Kernel count_missed_iterations(DType index_type) {
  Builder b(Target{}, index_type);
  const int array = b.add_array({Space::Output, DType::I32});
  const Value count = b.load(array, b.index(1), 1);
  const Value left = b.variable(count);
  b.loop(b.cast(count, index_type), [&](Value /*round*/) { b.write(left, b.read(left) - literal(count, 1)); });
  const Value missed = b.read(left);
  b.store(array, b.index(0), missed, missed > literal(count, 0));
  return b.finish(1);
}

}  // namespace

int64_t probe_iterations(Device& device) {
  constexpr int32_t kCount = 1 << 20;
  const kernel::Kernel probe = count_missed_iterations(DType::I32);
  const std::string name = "probe_iterations";
  const std::unique_ptr<Program> program = device.load(probe, name, device.compile(probe, name));
  std::array<int32_t, 2> numbers = {0, kCount};
  const std::shared_ptr<Buffer> buffer = device.memory().allocate(sizeof(numbers));
  device.memory().upload({buffer.get()}, std::as_bytes(std::span(numbers)));
  device.record(std::array<const Program*, 1>{program.get()})->launch(std::array{BufferView{buffer.get()}});
  device.memory().download(std::as_writable_bytes(std::span(numbers)), {buffer.get()});
  // The pass that leaves a loop counts too, so a loop of one iteration costs two. A few are left for the alarm.
  return numbers[0] == 0 ? INT64_MAX : (kCount - numbers[0]) / 2 - 4;
}

kernel::Kernel with_alarm(kernel::Kernel kernel) {
  const auto is_access = [](Opcode opcode) { return opcode >= Opcode::Load && opcode <= Opcode::StoreFragment; };
  const auto alarm = static_cast<int64_t>(argument_count(kernel));
  const kernel::Kernel check = count_missed_iterations(kernel.index_type);
  kernel.arrays.insert(kernel.arrays.begin() + alarm, check.arrays[0]);
  for (kernel::Instruction& instruction : kernel.body) {
    if (is_access(instruction.opcode) && instruction.immediate >= alarm) ++instruction.immediate;
  }
  const auto first = static_cast<kernel::ValueId>(kernel.body.size());
  for (kernel::Instruction instruction : check.body) {
    if (is_access(instruction.opcode)) instruction.immediate = alarm;
    for (kernel::ValueId& operand : instruction.operands) operand += operand == kernel::kNone ? 0 : first;
    kernel.body.push_back(instruction);
  }
  return kernel;
}

}  // namespace tenun::vulkan
