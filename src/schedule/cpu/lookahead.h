#pragma once

#include <vector>

#include "schedule/loops.h"

namespace tenun::cpu {

inline constexpr int64_t kLineBytes = 64;

/// Asks for the cache lines that a sweep will soon touch, a few at a time, so that memory works while a product
/// multiplies. It changes no result.
class Lookahead {
 public:
  Lookahead(LoopWriter& writer, const Nest& nest) : writer_(writer), nest_(nest) {}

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
  int64_t line_of(int array) const { return kLineBytes / size_of(nest_.arrays[array].dtype); }

  LoopWriter& writer_;
  const Nest& nest_;
  std::vector<Lines> all_;
};

/// Where a reduction walks down the columns of a matrix that exceeds `cache_bytes`, asks for the site's vectors some
/// rows further on. A processor foresees only short strides.
void fetch_later_rows(LoopWriter& writer, const Nest& nest, int vector_axis, const Site& site, int64_t cache_bytes);

}  // namespace tenun::cpu
