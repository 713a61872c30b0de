#pragma once

#include <vector>

#include "schedule/cost/cost_model.h"
#include "schedule/nest/loops.h"
#include "schedule/schedule.h"

namespace tenun::cpu {

/// Asks for the cache lines that a sweep will soon touch, a few at a time, so that memory works while a matmul
/// multiplies. It changes no result.
class Lookahead {
 public:
  Lookahead(LoopWriter& writer, const Nest& nest)
      : writer_(writer), nest_(nest), caches_(CostModel(writer.builder().target()).caches) {}

  /// Adds what these terms load, or what the nest stores, in a sweep over the spans.
  void add_loads(const std::vector<TermId>& terms, const std::vector<Span>& spans);
  void add_stores(const std::vector<Span>& spans);
  /// Adds `count` consecutive elements.
  void add_run(int array, const Index& first, int64_t count);

  /// Asks for the `turn`th of `turns` equal shares.
  void fetch(const Index& turn, int64_t turns);

 private:
  /// A box of lines, outermost dimension first.
  struct Lines {
    int array;
    Index first;
    Shape counts;
    Strides strides;

    bool operator==(const Lines&) const = default;
  };

  void add(int array, const Index& index, const std::vector<Span>& spans);
  int64_t line_of(int array) const { return caches_.line_bytes / size_of(nest_.arrays[array].dtype); }

  LoopWriter& writer_;
  const Nest& nest_;
  CostModel::Caches caches_;
  std::vector<Lines> all_;
};

/// The same for a stream: each vector of a large array asks for the one that takes its place some iterations later. A
/// processor foresees only a few streams, with short strides.
class StreamLookahead {
 public:
  StreamLookahead(LoopWriter& writer, const Nest& nest, const Schedule& schedule, const Target& target);

  /// For one iteration, which has these sites, loads what the terms need and, with `stores`, stores.
  void fetch(const std::vector<Site>& sites, const std::vector<TermId>& terms, bool stores);

 private:
  struct Access {
    int array;
    Index here;
    Index index;  ///< In terms of the nest's axes.

    auto operator<=>(const Access&) const = default;
  };

  /// Whether a sum takes whole panels of columns in each step.
  bool is_in_panels(const Index& index) const;
  int64_t distance(const Index& index, int64_t iterations) const;

  LoopWriter& writer_;
  const Nest& nest_;
  const Schedule& schedule_;
  CostModel::Caches caches_;
};

}  // namespace tenun::cpu
