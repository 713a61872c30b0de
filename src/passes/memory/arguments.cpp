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

int64_t rebase(Nest& nest, int array, int64_t elements, int64_t alignment) {
  const std::vector<Index*> indices = accesses(nest, array);
  int64_t first = indices.empty() ? 0 : std::max<int64_t>(elements - 1, 0);
  for (const Index* index : indices) first = std::clamp<int64_t>(index->range().first, 0, first);
  first -= first % alignment;
  for (Index* index : indices) *index = *index - first;
  if (nest.arrays[array].elements > 0) nest.arrays[array].elements -= first;
  return first;
}

}  // namespace tenun
