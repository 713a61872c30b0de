// Tenun's own transcendental functions are written in the kernel IR. This spells that for one element as StableHLO for
// all of them.

#include "emit/stablehlo_primitives.h"
#include "kernel/builder.h"
#include "platform/error.h"

namespace tenun::hlo {
namespace {

kernel::Kernel kernel_of(Op op, DType dtype) {
  kernel::Builder b(Target{});
  const int argument = b.add_array({kernel::Space::Input, dtype});
  const int result = b.add_array({kernel::Space::Output, dtype});
  b.store(result, b.index(0), b.compute(op, {b.load(argument, b.index(0), 1)}));
  return b.finish(1);
}

}  // namespace

Value own_function(Writer& w, Op op, const Value& x, const Value& one) {
  using kernel::Opcode;
  const kernel::Kernel kernel = kernel_of(op, x.dtype());
  std::vector<Value> values(kernel.body.size());
  Value condition;  // A block runs for every element, and its writes count where this holds.
  for (size_t id = 0; id < values.size(); ++id) {
    const auto& [opcode, type, ids, immediate, primitive] = kernel.body[id];
    std::vector<Value> operands;
    for (const kernel::ValueId operand : ids) {
      if (operand != kernel::kNone) operands.push_back(values[operand]);
    }
    switch (opcode) {
      case Opcode::Constant: values[id] = constant(w, {type.dtype, static_cast<uint64_t>(immediate)}, one); break;
      case Opcode::Load: values[id] = x; break;
      case Opcode::Compute: values[id] = elementwise(w, primitive, type.dtype, operands, one); break;
      case Opcode::Fma:
        values[id] = w.binary("add", w.binary("multiply", operands[0], operands[1]), operands[2]);
        break;
      case Opcode::Variable:
      case Opcode::Read: values[id] = operands[0]; break;
      case Opcode::If: condition = operands[0]; break;
      case Opcode::Write: values[ids[0]] = w.select(condition, operands[1], operands[0]); break;
      case Opcode::End: break;
      case Opcode::Store: return operands.back();
      default: throw InternalError("StableHLO cannot spell {}", kernel::to_text(kernel, id));
    }
  }
  throw InternalError("the kernel of {} stores nothing", op);
}

}  // namespace tenun::hlo
