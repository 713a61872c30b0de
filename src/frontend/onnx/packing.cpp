// Pack and Unpack store small codes densely. A group of codes is the digits of one number, and those numbers' bits
// follow each other through a row of words, lowest first.

#include <bit>

#include "frontend/onnx/operators.h"
#include "ops/reduce.h"

namespace tenun::onnx {
namespace {

using namespace ops;

struct Grouping {
  int64_t radix = 0;
  int64_t codes = 0;  ///< In a group.
  int64_t bits = 0;   ///< Of a group.
};

Grouping grouping_of(const Call& call) {
  if (call.has("bits")) {
    if (call.has("radix") || call.has("group_size")) throw UsageError("it takes 'bits' or a 'radix', and not both");
    const int64_t bits = call.integer("bits");
    if (bits < 1 || bits > 8) throw UsageError("its 'bits' must be from 1 to 8, and not {}", bits);
    return {int64_t{1} << bits, 1, bits};
  }
  const int64_t radix = call.integer("radix");
  const int64_t codes = call.integer("group_size");
  if (radix < 2 || radix > 256 || codes < 1) throw UsageError("it cannot group {} codes of radix {}", codes, radix);
  int64_t limit = 1;
  for (int64_t digit = 0; digit < codes; ++digit) {
    if (limit > INT64_MAX / radix) throw UsageError("{} codes of radix {} do not fit 63 bits", codes, radix);
    limit *= radix;
  }
  return {radix, codes, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(limit - 1)))};
}

int64_t word_bits(DType dtype) {
  if (dtype != DType::U8 && dtype != DType::U32) throw UsageError("its words cannot be of {}", dtype);
  return 8 * size_of(dtype);
}

/// [..., length] as [..., rows, width], cut or padded with zeros.
Tensor in_rows(const Tensor& x, int64_t rows, int64_t width) {
  Shape shape = x.shape();
  shape.back() = rows * width;
  const Tensor fitted = prim::pad(x, shape, Integers(x.rank()), {x.dtype(), 0});
  shape.back() = rows;
  shape.push_back(width);
  return reshape(fitted, std::move(shape));
}

/// The I64 numbers [..., count] of `from` bits each, as `count_to` numbers of `to` bits.
Tensor regroup_bits(const Tensor& numbers, int64_t from, int64_t to, int64_t count_to) {
  const Tensor shifted = binary(Op::Shr, unsqueeze(numbers, -1), prim::iota(DType::I64, {from}));
  const Tensor bits = flatten_from(shifted & constant(shifted, 1), numbers.rank() - 1);
  const Tensor placed = binary(Op::Shl, in_rows(bits, count_to, to), prim::iota(DType::I64, {to}));
  return reduce(Aggregate::Sum, placed, {numbers.rank()}, false);
}

/// What each code of a group is multiplied by.
Tensor place_values(const Grouping& grouping) {
  std::vector<Tensor> powers{prim::constant({DType::I64, 1}, {1})};
  while (std::ssize(powers) < grouping.codes) powers.push_back(powers.back() * static_cast<double>(grouping.radix));
  return concatenate(powers, 0);
}

Tensor pack(Call& call) {
  if (call[0].dtype() != DType::U8) throw UsageError("it takes codes of uint8, and not {}", call[0]);
  const Grouping grouping = grouping_of(call);
  const DType word = call.dtype("output_type", DType::U8);
  const int dim = call.axis(-1);
  const Tensor codes = cast(transpose(call[0], dim, -1), DType::I64);
  const int64_t groups = ceil_div(static_cast<int64_t>(codes.dim(-1)), grouping.codes);
  const Tensor terms = in_rows(codes, groups, grouping.codes) * place_values(grouping);
  const Tensor numbers = reduce(Aggregate::Sum, terms, {codes.rank()}, false);
  const int64_t words = ceil_div(groups * grouping.bits, word_bits(word));
  return transpose(cast(regroup_bits(numbers, grouping.bits, word_bits(word), words), word), dim, -1);
}

Tensor unpack(Call& call) {
  const Grouping grouping = grouping_of(call);
  const int64_t width = word_bits(call[0].dtype());
  const int dim = call.axis(-1);
  const int64_t count = element_count({call.read_integer(1)});
  const int64_t groups = ceil_div(count, grouping.codes);
  if (call[0].dim(dim) != ceil_div(groups * grouping.bits, width)) {
    throw UsageError("dimension {} of {} does not hold {} codes", dim, call[0], count);
  }
  const Tensor words = cast(transpose(call[0], dim, -1), DType::I64);
  const Tensor quotients = unsqueeze(regroup_bits(words, width, grouping.bits, groups), -1) / place_values(grouping);
  const Tensor codes = binary(Op::Rem, quotients, constant(quotients, static_cast<double>(grouping.radix)));
  return transpose(cast(slice(flatten_from(codes, words.rank() - 1), -1, 0, count), DType::U8), dim, -1);
}

constexpr Operator kOperators[] = {
    {"Pack", 1, "axis bits group_size output_type radix", pack, Types::Plain},
    {"Unpack", 2, "axis bits group_size radix", unpack, Types::Plain},
};

}  // namespace

Operators packing_operators() { return kOperators; }

}  // namespace tenun::onnx
