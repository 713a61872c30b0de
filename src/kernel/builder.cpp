#include "kernel/builder.h"

#include <algorithm>

#include "graph/evaluate.h"
#include "graph/shape.h"
#include "kernel/expand.h"
#include "platform/error.h"

namespace tenun::kernel {
namespace {

bool has_effect(Opcode opcode) { return !makes_value(opcode) || opcode == Opcode::Loop; }

int widest(std::span<const Value> operands) {
  return std::ranges::max(operands, {}, [](Value operand) { return operand.type.lanes; }).type.lanes;
}

}  // namespace

Builder::Builder(const Target& target, DType index_type) : target_(target), index_type_(index_type), blocks_(1) {}

int Builder::add_array(Array array) {
  arrays_.push_back(array);
  return static_cast<int>(arrays_.size()) - 1;
}

Value Builder::place(const Instruction& instruction, size_t depth) {
  const auto id = static_cast<ValueId>(instructions_.size());
  instructions_.push_back(instruction);
  depths_.push_back(depth);
  blocks_[depth].instructions.push_back(id);
  return value(id);
}

Value Builder::pure(const Instruction& instruction, bool may_hoist) {
  size_t depth = may_hoist ? 0 : blocks_.size() - 1;
  for (const ValueId operand : instruction.operands) {
    if (operand != kNone) depth = std::max(depth, depths_[operand]);
  }
  const auto& [opcode, type, operands, immediate, op] = instruction;
  const int64_t kind = static_cast<int64_t>(opcode) | static_cast<int64_t>(op) << 8 |
                       static_cast<int64_t>(type.dtype) << 16 | static_cast<int64_t>(type.lanes) << 32;
  const auto [known, added] =
      blocks_.at(depth).known.try_emplace({kind, operands[0], operands[1], operands[2], immediate});
  if (added) known->second = place(instruction, depth).id;
  return value(known->second);
}

Value Builder::constant(Scalar value, int lanes) {
  return pure(
      {.opcode = Opcode::Constant, .type = {value.dtype, lanes}, .immediate = static_cast<int64_t>(value.bits)});
}

std::optional<Scalar> Builder::as_constant(Value value) const {
  if (!value || instructions_[value.id].opcode != Opcode::Constant) return std::nullopt;
  return Scalar{value.dtype(), static_cast<uint64_t>(instructions_[value.id].immediate)};
}

Value Builder::task() { return pure({Opcode::Task, {index_type_}}); }
Value Builder::thread() { return pure({Opcode::Thread, {index_type_}}); }

Value Builder::lane_numbers(Type type) {
  return type.lanes == 1 ? constant({type.dtype, 0}) : pure({Opcode::Lanes, type});
}

Value Builder::splat(Value value, int lanes) {
  if (value.type.lanes == lanes) return value;
  if (const auto known = as_constant(value)) return constant(*known, lanes);
  return pure({Opcode::Splat, {value.dtype(), lanes}, {value.id, kNone, kNone}});
}

Value Builder::extract(Value vector, int lane) {
  if (vector.type.lanes == 1) return vector;
  return pure({Opcode::Extract, {vector.dtype()}, {vector.id, kNone, kNone}, lane});
}

Value Builder::extract(Value vector, Value lanes) {
  return pure({Opcode::Extract, vector.type, {vector.id, lanes.id, kNone}});
}

Value Builder::shuffle(Value a, Value b, const std::vector<int>& lanes) {
  const int64_t pattern = std::ranges::find(shuffles_, lanes) - shuffles_.begin();
  if (pattern == std::ssize(shuffles_)) shuffles_.push_back(lanes);
  return pure({Opcode::Shuffle, {a.dtype(), static_cast<int>(lanes.size())}, {a.id, b.id, kNone}, pattern});
}

Value Builder::interleave(const std::vector<Value>& values) {
  if (values.size() == 1) return values[0];
  std::array<std::vector<Value>, 2> alternate;
  for (size_t place = 0; place < values.size(); ++place) alternate[place % 2].push_back(values[place]);
  const Value even = interleave(alternate[0]);
  const Value odd = interleave(alternate[1]);
  const int width = std::max(even.type.lanes, 2);  // A shuffle takes no scalars.
  std::vector<int> picks;
  for (int lane = 0; lane < even.type.lanes; ++lane) picks.insert(picks.end(), {lane, width + lane});
  return shuffle(splat(even, width), splat(odd, width), picks);
}

Value Builder::exchange(Value value, int64_t distance) {
  return append({Opcode::Exchange, value.type, {value.id, kNone, kNone}, distance});
}

Value Builder::compute(Op op, std::initializer_list<Value> operands) {
  return compute(op, std::span(operands), std::data(operands)[operands.size() - 1].dtype());
}

Value Builder::compute(Op op, std::span<const Value> operands, DType result) {
  if (op == Op::Cast) return cast(operands[0], result);
  if (op == Op::Bitcast) return bitcast(operands[0], result);
  return expand(op, operands);
}

Value Builder::cast(Value value, DType to) {
  if (const auto known = as_constant(value)) return constant(tenun::cast(*known, to), value.type.lanes);
  if (value.dtype() == to) return value;
  const Value looked_up = to == DType::F32 ? look_up_nibbles(value) : Value();
  return looked_up ? looked_up : expand_cast(value, to);
}

/// Signed fields of four bits as floats, by a shift and a permutation in place of two shifts and a conversion. Absent
/// for any other value, or unless the sixteen floats fill a register.
Value Builder::look_up_nibbles(Value fields) {
  constexpr int kValues = 16;
  constexpr int kTop = 28;
  const auto distance = [&](Value shifted, Op op) -> std::optional<int64_t> {
    const Instruction& made = instructions_[shifted.id];
    if (made.opcode != Opcode::Compute || made.op != op) return std::nullopt;
    const std::optional<Scalar> known = as_constant(value(made.operands[1]));
    return known ? std::optional(known->to_integer()) : std::nullopt;
  };
  const bool fills_register = fields.type.lanes == kValues && target_.lanes(DType::F32) == kValues;
  if (target_.is_gpu() || fields.dtype() != DType::I32 || !fills_register || distance(fields, Op::Shr) != kTop)
    return {};
  Value words = value(instructions_[fields.id].operands[0]);
  int64_t lowest_bit = kTop;
  if (const std::optional<int64_t> raised = distance(words, Op::Shl); raised && *raised <= kTop) {
    words = value(instructions_[words.id].operands[0]);
    lowest_bit -= *raised;
  }
  const Value sign = literal(fields, 8);
  const Value table = expand_cast((lane_numbers(fields.type) ^ sign) - sign, DType::F32);
  return extract(table, words >> static_cast<int>(lowest_bit));
}

Value Builder::split_lanes(Value vector, DType to) {
  const auto lanes = static_cast<int>(vector.type.lanes * size_of(vector.dtype()) / size_of(to));
  return pure(
      {.opcode = Opcode::Compute, .type = {to, lanes}, .operands = {vector.id, kNone, kNone}, .op = Op::Bitcast});
}

Value Builder::bitcast(Value value, DType to) {
  return value.dtype() == to ? value : raw(Op::Bitcast, {&value, 1}, to);
}

Value Builder::fma(Value a, Value b, Value c) {
  a = cast(a, c.dtype());
  b = cast(b, c.dtype());
  if (!is_float(c.dtype())) return a * b + c;
  const int lanes = widest(std::array{a, b, c});
  return pure({Opcode::Fma, {c.dtype(), lanes}, {splat(a, lanes).id, splat(b, lanes).id, splat(c, lanes).id}});
}

Value Builder::dot(Value a, Value b, Value c) { return pure({Opcode::Dot, c.type, {a.id, b.id, c.id}}); }

Value Builder::lane_bits(Value mask) { return pure({Opcode::LaneBits, {DType::I64}, {mask.id, kNone, kNone}}); }

/// The operand that an instruction would merely pass on, if any.
Value Builder::simplified(Op op, std::span<const Value> operands) {
  const auto is = [&](size_t position, int64_t number) {
    const auto known = as_constant(operands[position]);
    return known && !is_float(known->dtype) && known->to_integer() == number;
  };
  if (op == Op::Select && as_constant(operands[0])) return operands[is(0, 1) ? 1 : 2];
  const bool logical_and = op == Op::And && operands[0].dtype() == DType::Bool;
  if (op != Op::Add && op != Op::Mul && op != Op::Sub && op != Op::Div && !logical_and) return {};
  const int64_t neutral = op == Op::Add || op == Op::Sub ? 0 : 1;
  if (is(1, neutral)) return operands[0];
  return op != Op::Sub && op != Op::Div && is(0, neutral) ? operands[1] : Value{};
}

Value Builder::raw(Op op, std::span<const Value> operands, DType result) {
  const int lanes = widest(operands);
  std::vector<DType> dtypes;
  std::vector<Scalar> constants;
  for (const Value operand : operands) {
    dtypes.push_back(operand.dtype());
    if (const auto known = as_constant(operand)) constants.push_back(*known);
  }
  result = result_type(op, dtypes, result);
  if (constants.size() == operands.size()) return constant(evaluate(op, result, constants), lanes);
  if (const Value same = simplified(op, operands)) return splat(same, lanes);
  Instruction instruction{.opcode = Opcode::Compute, .type = {result, lanes}, .op = op};
  for (size_t position = 0; position < operands.size(); ++position) {
    instruction.operands[position] = splat(operands[position], lanes).id;
  }
  return pure(instruction);
}

Value Builder::load(int array, Value offset, int lanes, Value mask) {
  const Type type{arrays_[array].dtype, lanes};
  if (const auto known = as_constant(mask)) {
    if (known->bits == 0) return constant({type.dtype, 0}, lanes);
    mask = {};
  }
  const Instruction instruction{Opcode::Load, type, {offset.id, mask.id, kNone}, array};
  if (arrays_[array].space != Space::Input) return append(instruction);
  // A load leaves its block only if it is safe wherever it lands, as one at a fixed offset is.
  return pure(instruction, as_constant(offset).has_value() && !mask);
}

void Builder::store(int array, Value offset, Value value, Value mask) {
  if (const auto known = as_constant(mask)) {
    if (known->bits == 0) return;
    mask = {};
  }
  append({Opcode::Store, value.type, {offset.id, mask.id, value.id}, array});
}

void Builder::copy_async(int array, Value offset, Value value) {
  const Instruction& source = instructions_[value.id];
  const auto is_scalar = [&](ValueId id) { return id == kNone || instructions_[id].type.lanes == 1; };
  const bool is_run_of_input = source.opcode == Opcode::Load && arrays_[source.immediate].space == Space::Input &&
                               std::ranges::all_of(source.operands, is_scalar);
  if (!is_run_of_input || !target_.copies_async(value.dtype(), value.type.lanes)) return store(array, offset, value);
  append({Opcode::CopyAsync, value.type, {offset.id, kNone, value.id}, array});
}

void Builder::await_copies(int64_t pending_batches) {
  append({.opcode = Opcode::AwaitCopies, .immediate = pending_batches});
}

void Builder::prefetch(int array, Value offset) { append({Opcode::Prefetch, {}, {offset.id, kNone, kNone}, array}); }

void Builder::barrier() { append({Opcode::Barrier}); }

Value Builder::zero_fragment(const MatmulInstruction& unit) {
  return append({Opcode::Constant, fragment_type(unit, Fragment::Sums)});
}

Value Builder::load_fragment(int array, Value offset, int64_t stride, const MatmulInstruction& unit,
                             Fragment fragment) {
  return append({Opcode::LoadFragment, fragment_type(unit, fragment), {offset.id, index(stride).id, kNone}, array});
}

Value Builder::fragment_fma(Value left, Value right, Value sums) {
  return append({Opcode::FragmentFma, sums.type, {left.id, right.id, sums.id}});
}

void Builder::store_fragment(int array, Value offset, int64_t stride, Value sums) {
  append({Opcode::StoreFragment, sums.type, {offset.id, index(stride).id, sums.id}, array});
}

Value Builder::variable(Value initial) { return append({Opcode::Variable, initial.type, {initial.id, kNone, kNone}}); }
Value Builder::read(Value variable) { return append({Opcode::Read, variable.type, {variable.id, kNone, kNone}}); }

void Builder::write(Value variable, Value value) {
  append({Opcode::Write, variable.type, {variable.id, splat(value, variable.type.lanes).id, kNone}});
}

void Builder::block(const Instruction& opening, const std::function<void(Value)>& body) {
  // A block joins its parent only when it closes, so all that is hoisted out of it lands before it.
  blocks_.emplace_back();
  body(append(opening));
  append({Opcode::End});
  const std::vector<ValueId> inner = std::move(blocks_.back().instructions);
  blocks_.pop_back();
  std::ranges::copy(inner, std::back_inserter(blocks_.back().instructions));
}

void Builder::loop(Value count, const std::function<void(Value)>& body, int64_t most) {
  const auto known = as_constant(count);
  if (known && known->to_integer() <= 0) return;
  if (known && known->to_integer() == 1) return body(index(0));
  block({Opcode::Loop, {index_type_}, {count.id, kNone, kNone}, most}, body);
}

Value Builder::count_ones(Value bits) { return pure({Opcode::CountOnes, bits.type, {bits.id, kNone, kNone}}); }

void Builder::each_set_bit(Value bits, const std::function<void(Value)>& body) {
  const Value rest = variable(bits);
  loop(count_ones(bits), [&](Value /*counter*/) {
    const Value before = read(rest);
    write(rest, before & (before - literal(before, 1)));
    body(pure({Opcode::LowestOne, bits.type, {before.id, kNone, kNone}}));
  });
}

void Builder::when(Value condition, const std::function<void()>& body) {
  const auto known = as_constant(condition);
  if (!known) return block({Opcode::If, {}, {condition.id, kNone, kNone}}, [&](Value /*none*/) { body(); });
  if (known->bits != 0) body();
}

Kernel Builder::finish(int64_t tasks, int64_t threads) const {
  std::vector<bool> used(instructions_.size());
  for (size_t id = instructions_.size(); id-- > 0;) {
    if (!used[id] && !has_effect(instructions_[id].opcode)) continue;
    used[id] = true;
    for (const ValueId operand : instructions_[id].operands) {
      if (operand != kNone) used[operand] = true;
    }
  }
  Kernel kernel{arrays_, {}, shuffles_, tasks, threads, index_type_};
  std::vector<ValueId> renamed(instructions_.size());
  for (const ValueId id : blocks_.front().instructions) {
    if (!used[id]) continue;
    renamed[id] = static_cast<ValueId>(kernel.body.size());
    kernel.body.push_back(instructions_[id]);
    for (ValueId& operand : kernel.body.back().operands) {
      if (operand != kNone) operand = renamed[operand];
    }
  }
  return kernel;
}

Value literal(Value like, double number) { return like.builder->constant(Scalar::from_double(like.dtype(), number)); }

Value combine_lanes(Op op, Value vector) {
  Builder& builder = *vector.builder;
  for (int half = vector.type.lanes / 2; half > 0; half /= 2) {
    std::vector<int> lanes = row_major(half);
    const Value lower = builder.shuffle(vector, vector, lanes);
    for (int& lane : lanes) lane += half;
    vector = builder.compute(op, {lower, builder.shuffle(vector, vector, lanes)});
  }
  return builder.extract(vector, 0);
}

}  // namespace tenun::kernel
