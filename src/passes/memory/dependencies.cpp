#include "passes/memory/dependencies.h"

#include <algorithm>
#include <map>
#include <set>

namespace tenun {
namespace {

/// The latest uses of each range of one buffer.
class History {
 public:
  /// Adds the steps that this use must wait for to `awaited`.
  void use(int step, size_t begin, size_t end, bool writes, std::set<int>& awaited) {
    const auto first = cut_at(begin);
    const auto last = cut_at(end);
    for (auto range = first; range != last; ++range) {
      auto& [writer, readers] = range->second;
      awaited.insert(writer);
      writes ? awaited.insert(readers.begin(), readers.end()) : readers.push_back(step);
    }
    if (!writes) return;
    first->second = {step, {}};
    ranges_.erase(std::next(first), last);
  }

 private:
  struct Uses {
    int writer = -1;
    std::vector<int> readers;  ///< Since then.
  };

  std::map<size_t, Uses>::iterator cut_at(size_t place) {
    return ranges_.try_emplace(place, std::prev(ranges_.upper_bound(place))->second).first;
  }

  std::map<size_t, Uses> ranges_ = {{0, {}}};  ///< By where they begin.
};

}  // namespace

Dependencies find_dependencies(const Plan& plan, std::span<const Plan::Step> steps) {
  std::map<size_t, History> arenas;
  std::map<int, History> buffers;
  Dependencies dependencies;
  for (const auto& [nest, arguments, operations] : steps) {
    const auto step = static_cast<int>(dependencies.size());
    std::set<int> awaited;
    for (size_t place = 0; place < arguments.size(); ++place) {
      const int id = arguments[place].allocation;
      const auto [kind, bytes, offset, arena] = plan.allocations[id];
      const bool writes = nest.arrays[place].space == kernel::Space::Output;
      if (kind != Plan::Allocation::Kind::Temporary) {
        buffers[id].use(step, 0, 1, writes, awaited);
      } else if (bytes > 0) {
        arenas[arena].use(step, offset, offset + bytes, writes, awaited);
      }
    }
    awaited.erase(-1);
    awaited.erase(step);
    // What a step waits for, those that wait for it need not. A look two steps back finds most such cases.
    std::vector<int>& direct = dependencies.emplace_back();
    while (!awaited.empty()) {
      direct.push_back(awaited.extract(std::prev(awaited.end())).value());
      for (const int earlier : dependencies[direct.back()]) {
        awaited.erase(earlier);
        for (const int before_that : dependencies[earlier]) awaited.erase(before_that);
      }
    }
  }
  return dependencies;
}

}  // namespace tenun
