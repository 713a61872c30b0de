#include "interpreter/arithmetic.h"

#include <bit>
#include <cmath>
#include <functional>

#include "graph/evaluate.h"
#include "interpreter/fault.h"

namespace tenun::test {
namespace {

template <typename Float>
using Bits = std::conditional_t<sizeof(Float) == 4, uint32_t, uint64_t>;

template <typename Float>
Float decode(uint64_t bits) {
  return std::bit_cast<Float>(static_cast<Bits<Float>>(bits));
}
uint64_t encode(float value) { return std::bit_cast<uint32_t>(value); }
uint64_t encode(double value) { return std::bit_cast<uint64_t>(value); }
uint64_t encode(bool value) { return value ? 1 : 0; }

template <typename Function>
bool on_pairs(const Operation& operation, const Function& function) {
  const auto [a, b, c] = operation.operands;
  for (int64_t at = 0, count = operation.count; at < count; ++at) operation.result[at] = function(a[at], b[at]);
  return true;
}

/// This and the next are short cuts for the frequent primitives. They give false for those that they leave to
/// `evaluate`.
template <typename Float>
bool compute_floats(Op op, const Operation& operation) {
  const auto with = [&](auto function) {
    return on_pairs(operation,
                    [=](uint64_t a, uint64_t b) { return encode(function(decode<Float>(a), decode<Float>(b))); });
  };
  switch (op) {
    case Op::Add: return with(std::plus());
    case Op::Sub: return with(std::minus());
    case Op::Mul: return with(std::multiplies());
    case Op::Ne: return with(std::not_equal_to());
    case Op::Lt: return with(std::less());
    case Op::Le: return with(std::less_equal());
    default: return false;
  }
}

bool compute_integers(Op op, DType dtype, const Operation& operation) {
  const uint64_t all = ~uint64_t{0} >> (64 - 8 * size_of(dtype));
  const uint64_t sign = is_signed_integer(dtype) ? all / 2 + 1 : 0;
  const auto wrapped = [&](auto function) {
    return on_pairs(operation, [=](uint64_t a, uint64_t b) { return function(a, b) & all; });
  };
  const auto ordered = [&](auto function) {
    return on_pairs(operation, [=](uint64_t a, uint64_t b) { return encode(function(a ^ sign, b ^ sign)); });
  };
  switch (op) {
    case Op::Add: return wrapped(std::plus());
    case Op::Sub: return wrapped(std::minus());
    case Op::Mul: return wrapped(std::multiplies());
    case Op::And: return wrapped(std::bit_and());
    case Op::Or: return wrapped(std::bit_or());
    case Op::Xor: return wrapped(std::bit_xor());
    case Op::Div: return sign == 0 && wrapped(std::divides());
    case Op::Rem: return sign == 0 && wrapped(std::modulus());
    case Op::Shl: return wrapped([](uint64_t a, uint64_t b) { return a << b; });
    case Op::Shr: return sign == 0 && wrapped([](uint64_t a, uint64_t b) { return a >> b; });
    case Op::Eq: return ordered(std::equal_to());
    case Op::Ne: return ordered(std::not_equal_to());
    case Op::Lt: return ordered(std::less());
    case Op::Le: return ordered(std::less_equal());
    default: return false;
  }
}

void require_defined(Op op, DType from, DType to, const Operation& operation) {
  const auto [a, b, c] = operation.operands;
  const auto require = [&](const auto& is_defined) {
    for (int64_t at = 0; at < operation.count; ++at) {
      if (is_defined(at)) continue;
      const std::string second = op == Op::Cast ? "" : text(" and {}", Scalar{from, operation.operands[1][at]});
      throw Fault("is undefined for {}{}", Scalar{from, operation.operands[0][at]}, second);
    }
  };
  const int width = static_cast<int>(8 * size_of(to));
  if (!is_integer(to)) return;
  if (op == Op::Shl || op == Op::Shr) {
    require([b = b, width](int64_t at) { return b[at] < static_cast<uint64_t>(width); });
  } else if (op == Op::Div || op == Op::Rem) {
    const uint64_t least = Scalar::lowest(to).bits;
    const uint64_t minus_one = is_signed_integer(to) ? Scalar::from_integer(to, -1).bits : 0;
    require([=, a = a, b = b](int64_t at) { return b[at] != 0 && (a[at] != least || b[at] != minus_one); });
  } else if (op == Op::Cast && is_float(from)) {
    const double least = Scalar::lowest(to).to_double();
    const double limit = std::ldexp(1, is_signed_integer(to) ? width - 1 : width);
    require([=, a = a](int64_t at) {
      const double whole = std::trunc(Scalar{from, a[at]}.to_double());
      return whole >= least && whole < limit;
    });
  }
}

template <typename Float>
void multiply_add(bool rounds_once, const Operation& operation) {
  const auto [a, b, c] = operation.operands;
  for (int64_t at = 0, count = operation.count; at < count; ++at) {
    const auto x = decode<Float>(a[at]);
    const auto y = decode<Float>(b[at]);
    const auto z = decode<Float>(c[at]);
    operation.result[at] = encode(rounds_once ? std::fma(x, y, z) : x * y + z);
  }
}

}  // namespace

void compute(Op op, DType from, DType to, const Operation& operation) {
  const auto [a, b, c] = operation.operands;
  if (op == Op::Bitcast) {
    std::copy_n(a, operation.count, operation.result);
    return;
  }
  if (op == Op::Select) {
    for (int64_t at = 0; at < operation.count; ++at) operation.result[at] = a[at] != 0 ? b[at] : c[at];
    return;
  }
  require_defined(op, from, to, operation);
  if (from == DType::F32 && compute_floats<float>(op, operation)) return;
  if (from == DType::F64 && compute_floats<double>(op, operation)) return;
  if (!is_float(from) && compute_integers(op, from, operation)) return;
  const uint64_t* last = b == nullptr ? a : b;
  for (int64_t at = 0; at < operation.count; ++at) {
    operation.result[at] = evaluate(op, to, std::array{Scalar{from, a[at]}, Scalar{from, last[at]}}).bits;
  }
}

void multiply_add(DType dtype, bool rounds_once, const Operation& operation) {
  (dtype == DType::F32 ? multiply_add<float> : multiply_add<double>)(rounds_once, operation);
}

}  // namespace tenun::test
