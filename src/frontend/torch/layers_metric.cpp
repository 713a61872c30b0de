// Bags of embeddings, and distances.

#include "frontend/torch/call.h"
#include "ops/arithmetic.h"
#include "ops/distance.h"
#include "ops/embedding_bag.h"

namespace tenun::bridge {
namespace {

ops::Bags::Mode mode_at(const Call& call, size_t position) {
  if (call.integer(position) < 0 || call.integer(position) > 2) throw Unsupported();
  return static_cast<ops::Bags::Mode>(call.integer(position));
}

void embedding_bag(Call& call) {
  // The backward pass of these falls back, and needs what PyTorch's own forward pass keeps.
  const bool scales_by_frequency_or_is_sparse = call.flag(3) || call.flag(5);
  if (scales_by_frequency_or_is_sparse) throw Unsupported();
  const ops::Bags bags{call.value(1), mode_at(call, 4), call.value(6), call.integer(8)};
  const Tensor starts = call.value(2);
  if (starts.dtype() != bags.indices.dtype() || (bags.weights && bags.mode != ops::Bags::Mode::Sum))
    throw Unsupported();
  const auto [output, contents] = ops::embedding_bag(call.value(0), bags, starts, starts.elements() - call.flag(7));
  call.give(output);
  for (const Tensor& kept : {contents.owners, contents.sizes, contents.winners ? contents.winners : contents.sizes}) {
    call.give(ops::cast(kept, starts.dtype()));
  }
}

/// The bag of each index, which a forward pass that fell back may have left out.
Tensor owners_at(const Call& call, size_t position, const ops::Bags& bags) {
  Tensor owners = call.value(position);
  if (owners.shape() != bags.indices.shape() || call.tensor(0).dim() != 2) throw Unsupported();
  return owners;
}

void embedding_bag_backward(Call& call) {
  if (call.flag(7) || call.flag(9)) throw Unsupported();
  const ops::Bags bags{call.value(1), mode_at(call, 8), call.value(10), call.integer(11)};
  const ops::BagContents contents{owners_at(call, 3, bags), call.value(4), call.value(5)};
  call.give(ops::embedding_bag_backward(call.value(0), call.integer(6), bags, contents));
}

void embedding_bag_weights_backward(Call& call) {
  const ops::Bags bags{call.value(2), mode_at(call, 5), {}, call.integer(6)};
  const Tensor owners = owners_at(call, 4, bags);
  call.give(ops::embedding_bag_weights_backward(call.value(0), call.value(1), bags, owners));
}

void embedding_renorm(Call& call) {
  call.give(ops::limit_rows(call.value(0), call.value(1), call.real(2), call.real(3)));
}

/// The first argument, unless it has a half type, between which PyTorch measures no distances.
Tensor points(const Call& call) {
  Tensor x = call.value(0);
  if (is_half(x.dtype())) throw Unsupported();
  return x;
}

void cdist_backward(Call& call) {
  call.give(ops::distances_backward(points(call), call.value(1), call.value(2), call.real(3), call.value(4)));
}

void pdist_backward(Call& call) {
  call.give(ops::pair_distances_backward(points(call), call.value(1), call.real(2), call.value(3)));
}

const Operators kOperators = {
    {"_embedding_bag _embedding_bag_forward_only", embedding_bag},
    {"_embedding_bag_backward", embedding_bag_backward},
    {"_embedding_bag_per_sample_weights_backward", embedding_bag_weights_backward},
    {"embedding_renorm_", embedding_renorm},
    {"_cdist_forward", [](Call& call) { call.give(ops::distances(points(call), call.value(1), call.real(2))); }},
    {"_cdist_backward", cdist_backward},
    {"_pdist_forward", [](Call& call) { call.give(ops::pair_distances(points(call), call.real(1))); }},
    {"_pdist_backward", pdist_backward},
};

}  // namespace
}  // namespace tenun::bridge
