#include "passes/memory/arguments.h"

#include <algorithm>

namespace tenun {
namespace {

auto indices_into(auto& nest, int array) {
  std::vector<decltype(&nest.terms[0].index)> indices;
  for (auto& term : nest.terms) {
    if (term.kind == Term::Kind::Load && term.source == array) indices.push_back(&term.index);
  }
  for (auto& store : nest.stores) {
    if (store.array == array) indices.push_back(&store.index);
  }
  return indices;
}

}  // namespace

std::vector<Index*> accesses(Nest& nest, int array) { return indices_into(nest, array); }
std::vector<const Index*> accesses(const Nest& nest, int array) { return indices_into(nest, array); }

int64_t rebase(Nest& nest, int array, Size elements, int64_t alignment) {
  const std::vector<Index*> indices = accesses(nest, array);
  std::optional<Size> least;
  for (const Index* index : indices) {
    const Size own = index->range().first;
    // An argument's offset is the same at all sizes.
    if (own.is_symbolic() || own <= 0) return 0;
    least = std::min(own, least.value_or(own));
  }
  int64_t first = least && *least < elements ? *least : Size(0);
  first -= first % alignment;
  for (Index* index : indices) *index = *index - first;
  if (nest.arrays[array].elements > 0) nest.arrays[array].elements -= first;
  return first;
}

}  // namespace tenun
