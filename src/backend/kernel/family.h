#pragma once

#include <map>
#include <memory>
#include <vector>

#include "passes/plan.h"
#include "schedule/nest/resize.h"

namespace tenun {

/// The plans of graphs that differ only in their sizes, such as those of sentences of different lengths. The first few
/// get kernels for their exact sizes, which are the fastest. Later ones get kernels that take the sizes which have been
/// seen to change as arguments, so that they compile nothing.
///
/// Each plan is still made for its own sizes, so no pass has to reason about unknown ones.
class Family {
 public:
  Family(const Target& target, bool (*will_vary)(int64_t)) : target_(target), will_vary_(will_vary) {}

  /// Equal for the graphs of one family.
  static Digest key(const Graph& graph);

  /// Takes in a new plan, and may make its nests resizable.
  void adopt(Plan& plan);

  int64_t runs = 0;  ///< Of all its plans.

 private:
  struct Pattern {
    std::vector<Leeway> leeways;
    std::optional<Nest> resizable;  ///< Absent for exact kernels.
    int64_t plan = 0;               ///< That first needed it.
  };

  const Pattern& pattern_for(const Nest& nest, const NestSizes& sizes);

  const Target& target_;
  bool (*will_vary_)(int64_t);

  std::map<Digest, std::vector<Pattern>> patterns_;  ///< By form, oldest first.
  int64_t plans_ = 0;
};

}  // namespace tenun
