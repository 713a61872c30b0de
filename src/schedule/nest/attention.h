#pragma once

#include <vector>

#include "schedule/nest/loops.h"

namespace tenun {

bool is_attention(const Nest& nest);

/// The parts of a nest that computes attention or its gradients.
///
/// At each pair of a query and a key, *products* sum over the Depth or the Width axis. Ordinary terms make a weight
/// from them, so masks, biases and dropout need no cases in a schedule. *Sums* then add up a weight times a row of
/// features, over all keys or over all queries. The Depth and Width axes have fixed extents.
///
/// The forward pass has reductions with coupled state. Its weights are proportional to `exp(-maximum)`, so a schedule
/// may use the maximum so far, if it rescales the total and the sums whenever that grows. This is online softmax.
struct AttentionNest {
  /// Its first factor varies with no key, and its second with no query.
  struct Product {
    const Reduction* reduction;
    TermId result;
    int axis;
  };

  struct Sum {
    const Reduction* reduction;
    TermId result;
    int axis;  ///< Along which the features lie. It is the store's innermost.
    const Store* store;

    TermId weight() const { return reduction->factors[0]; }
    TermId features() const { return reduction->factors[1]; }
  };

  explicit AttentionNest(const Nest& whole);

  bool has_softmax() const { return maximum != nullptr; }
  bool has_sum_over(Role role) const;
  /// A sum's weight before it is rounded to a half type, which only instructions for that type need.
  TermId wide_weight(const Sum& sum) const;

  /// Gives a site the state of the softmax. The total may be absent.
  void set_softmax(Site& site, kernel::Value greatest, kernel::Value sum = {}) const;
  /// What the total and the sums must be multiplied by once the maximum has grown.
  kernel::Value rescaling(LoopWriter& writer, kernel::Value before, kernel::Value after) const;
  /// False if no pair of these queries and keys counts. The first key always does.
  kernel::Value is_needed(LoopWriter& writer, Site base, const Index& last_query, const Index& first_key) const;

  const Nest& nest;
  std::vector<int> batch;
  /// Any but the last are heads that share their keys.
  std::vector<int> queries;
  int key;
  std::vector<Product> products;
  std::vector<Sum> sums;
  /// Only the forward pass has the rest.
  const Reduction* maximum = nullptr;
  const Reduction* total = nullptr;
  /// The factors of those two, but for any mask on keys past the end. The second reads the products only by the first.
  TermId score = kNoTerm;
  TermId power = kNoTerm;
  std::vector<const Store*> row_stores;  ///< Those of one value for each query.
};

}  // namespace tenun
