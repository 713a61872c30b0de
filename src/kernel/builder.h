#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <span>

#include "kernel/kernel.h"
#include "kernel/target.h"

namespace tenun::kernel {

class Builder;

/// A value of a kernel that is being built. The default one is absent, as a mask may be.
struct Value {
  Builder* builder = nullptr;
  ValueId id = kNone;
  Type type = {};

  explicit operator bool() const { return id != kNone; }
  DType dtype() const { return type.dtype; }
};

/// Builds a kernel. It folds constants, shares equal pure values, hoists them out of the blocks that they do not
/// depend on, and drops those that nothing uses. Scalar operands are splat to the lanes of the others.
class Builder {
 public:
  explicit Builder(const Target& target, DType index_type = DType::I64);

  const Target& target() const { return target_; }
  DType index_type() const { return index_type_; }
  int add_array(Array array);
  const Array& array(int number) const { return arrays_[number]; }

  Value constant(Scalar value, int lanes = 1);
  Value index(int64_t value) { return constant(Scalar::from_integer(index_type_, value)); }
  std::optional<Scalar> as_constant(Value value) const;
  Value task();
  Value thread();
  Value lane_numbers(Type type);
  Value splat(Value value, int lanes);
  Value extract(Value vector, int lane);
  Value extract(Value vector, Value lanes);
  Value shuffle(Value a, Value b, const std::vector<int>& lanes);
  /// The first lane of each value, then the second of each, and so on. Their number is a power of two.
  Value interleave(const std::vector<Value>& values);
  Value exchange(Value value, int64_t distance);

  /// Any elementwise primitive but a cast, exactly as graph/evaluate.h defines it, up to rounding in the
  /// transcendental ones.
  Value compute(Op op, std::initializer_list<Value> operands);
  Value compute(Op op, std::span<const Value> operands, DType result);
  Value cast(Value value, DType to);
  Value bitcast(Value value, DType to);
  /// The same bits as more lanes of a narrower type, each old lane's lowest bits first. Not for GPUs.
  Value split_lanes(Value vector, DType to);
  Value select(Value condition, Value a, Value b) { return compute(Op::Select, {condition, a, b}); }
  /// The factors are converted to the type of `c`.
  Value fma(Value a, Value b, Value c);
  Value dot(Value a, Value b, Value c);
  Value lane_bits(Value mask);
  Value count_ones(Value bits);

  /// One native instruction. Unlike `compute`, its result is undefined for an integer Div or Rem by zero or with
  /// overflow, a shift by the width or more, and a Cast of a float that the integer cannot hold. It takes no Max or
  /// Min of floats, and no Cast to Bool, nor from or to a half type but between F16 and F32 where the target
  /// `converts_f16`. Float Rem is exact, as `fmod` is, and not for GPUs.
  Value raw(Op op, std::span<const Value> operands, DType result);
  Value raw(Op op, Value a, Value b) { return raw(op, std::array{a, b}, a.dtype()); }

  /// The number of blocks around the value, once it is hoisted.
  size_t depth(Value value) const { return depths_[value.id]; }

  Value load(int array, Value offset, int lanes, Value mask = {});
  void store(int array, Value offset, Value value, Value mask = {});
  /// A Store to a Shared array that may take until `await_copies`, which it does if the value is a suitable Load.
  void copy_async(int array, Value offset, Value value);
  void await_copies(int64_t pending_batches);
  void prefetch(int array, Value offset);
  void barrier();

  Value zero_fragment(const MatmulInstruction& unit);
  Value load_fragment(int array, Value offset, int64_t stride, const MatmulInstruction& unit, Fragment fragment);
  Value fragment_fma(Value left, Value right, Value sums);
  void store_fragment(int array, Value offset, int64_t stride, Value sums);

  Value variable(Value initial);
  Value read(Value variable);
  void write(Value variable, Value value);

  /// `most` bounds a count that is no constant.
  void loop(Value count, const std::function<void(Value)>& body, int64_t most = 0);
  /// Runs `body` with the position of each bit that is set in an I64, from the lowest on. Not for GPUs.
  void each_set_bit(Value bits, const std::function<void(Value)>& body);
  void when(Value condition, const std::function<void()>& body);

  Kernel finish(int64_t tasks, int64_t threads = 1) const;

 private:
  using Key = std::array<int64_t, 5>;

  struct Block {
    std::vector<ValueId> instructions;
    std::map<Key, ValueId> known;
  };

  Value value(ValueId id) { return {this, id, instructions_[id].type}; }
  Value place(const Instruction& instruction, size_t depth);
  Value append(const Instruction& instruction) { return place(instruction, blocks_.size() - 1); }
  Value pure(const Instruction& instruction, bool may_hoist = true);
  Value look_up_nibbles(Value fields);
  Value simplified(Op op, std::span<const Value> operands);
  void block(const Instruction& opening, const std::function<void(Value)>& body);

  Target target_;
  DType index_type_;
  std::vector<Array> arrays_;
  std::vector<std::vector<int>> shuffles_;
  std::vector<Instruction> instructions_;  ///< In order of creation.
  std::vector<size_t> depths_;
  std::vector<Block> blocks_;  ///< Those that are open, outermost first.
};

/// A constant with the element type of `like`.
Value literal(Value like, double number);
/// Combines the lanes of a vector into a scalar, pairwise.
Value combine_lanes(Op op, Value vector);

inline Value operator-(Value a) { return a.builder->compute(Op::Neg, {a}); }
inline Value operator~(Value a) { return a.builder->compute(Op::Not, {a}); }
inline Value operator+(Value a, Value b) { return a.builder->compute(Op::Add, {a, b}); }
inline Value operator-(Value a, Value b) { return a.builder->compute(Op::Sub, {a, b}); }
inline Value operator*(Value a, Value b) { return a.builder->compute(Op::Mul, {a, b}); }
inline Value operator/(Value a, Value b) { return a.builder->compute(Op::Div, {a, b}); }
inline Value operator&(Value a, Value b) { return a.builder->compute(Op::And, {a, b}); }
inline Value operator|(Value a, Value b) { return a.builder->compute(Op::Or, {a, b}); }
inline Value operator^(Value a, Value b) { return a.builder->compute(Op::Xor, {a, b}); }
inline Value operator<(Value a, Value b) { return a.builder->compute(Op::Lt, {a, b}); }
inline Value operator<=(Value a, Value b) { return a.builder->compute(Op::Le, {a, b}); }
inline Value operator>(Value a, Value b) { return b < a; }
inline Value operator>=(Value a, Value b) { return b <= a; }
inline Value equal(Value a, Value b) { return a.builder->compute(Op::Eq, {a, b}); }
inline Value unequal(Value a, Value b) { return a.builder->compute(Op::Ne, {a, b}); }
inline Value operator<<(Value a, int bits) { return a.builder->raw(Op::Shl, a, literal(a, bits)); }
inline Value operator>>(Value a, int bits) { return a.builder->raw(Op::Shr, a, literal(a, bits)); }

/// The conjunction of two masks, either of which may be absent.
inline Value both(Value a, Value b) {
  if (a && b) return a & b;
  return a ? a : b;
}

}  // namespace tenun::kernel
