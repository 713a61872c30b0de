// Operators that rearrange elements into a new tensor.

#include "ops/movement.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/native/TypeProperties.h>

#include <set>

#include "frontend/torch/call.h"
#include "frontend/torch/numbers.h"
#include "ops/creation.h"
#include "ops/primitives.h"

namespace tenun::bridge {
namespace {

void cat(Call& call) {
  const std::vector<at::Tensor> tensors = call[0].toTensorVector();
  if (tensors.empty()) throw Unsupported();
  const DType dtype = to_dtype(at::native::result_type(tensors));
  std::vector<Tensor> parts;
  bool share_format = true;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.dim() == 0) throw UsageError("a tensor without dimensions cannot be concatenated");
    if (call.destination() != nullptr) at::assert_no_overlap(*call.destination(), tensor);
    share_format &= tensor.suggest_memory_format() == tensors[0].suggest_memory_format();
    const Tensor part = prim::cast(read(tensor), dtype);
    // An empty vector joins tensors of any rank.
    if (part.shape() != Shape{0}) parts.push_back(part);
  }
  if (parts.empty()) return call.give(prim::constant({dtype, 0}, {0}));
  Tensor joined = ops::concatenate(parts, ops::normalize_dim("cat", call.integer(1), parts[0].rank()));
  if (share_format) return call.give_in_format_of(std::move(joined), tensors[0]);
  call.give(std::move(joined));
}

void flip(Call& call) {
  Tensor x = call.value(0);
  std::set<int> flipped;
  for (const int64_t named : call.integers(1)) {
    const int dim = ops::normalize_dim("flip", named, std::max(x.rank(), 1));
    if (!flipped.insert(dim).second) throw UsageError("dimension {} is named twice", dim);
    if (x.rank() > 0) x = ops::flip(x, dim);
  }
  call.give_like(std::move(x), call.tensor(0));
}

void roll(Call& call) {
  Tensor x = call.value(0);
  const Sizes shifts = call.integers(1);
  const Sizes dims = call.integers(2);
  if (shifts.size() != std::max<size_t>(dims.size(), 1)) throw UsageError("needs a shift for each dimension");
  if (dims.empty()) return call.give(ops::reshape(ops::roll(ops::reshape(x, {x.elements()}), 0, shifts[0]), x.shape()));
  for (size_t index = 0; index < dims.size(); ++index) {
    x = ops::roll(x, ops::normalize_dim("roll", dims[index], x.rank()), shifts[index]);
  }
  call.give_in_format_of(std::move(x), call.tensor(0));
}

void constant_pad(Call& call) {
  const Tensor x = call.value(0);
  const Sizes pads = call.integers(1);
  if (pads.size() % 2 != 0 || std::ssize(pads) > 2 * x.rank())
    throw UsageError("needs two pads for each padded dimension");
  Shape shape = x.shape();
  Sizes before(x.rank());
  for (size_t pair = 0; pair < pads.size(); pair += 2) {
    const size_t dim = x.rank() - 1 - pair / 2;
    const int64_t cropped = std::min<int64_t>(pads[pair], 0) + std::min<int64_t>(pads[pair + 1], 0);
    if (shape[dim] + cropped < 0) throw UsageError("the pads remove more than the size {}", shape[dim]);
    before[dim] = pads[pair];
    shape[dim] += pads[pair] + pads[pair + 1];
  }
  call.give_in_format_of(ops::pad_with(x, shape, before, to_element(call[2].toScalar(), x.dtype())), call.tensor(0));
}

const Operators kOperators = {
    {"cat", cat},
    {"flip", flip},
    {"roll", roll},
    {"constant_pad_nd", constant_pad},
    {"tril", [](Call& call) { call.give(ops::lower_triangle(call.value(0), call.integer(1))); }},
    {"triu", [](Call& call) { call.give(ops::upper_triangle(call.value(0), call.integer(1))); }},
};

}  // namespace
}  // namespace tenun::bridge
