#pragma once

#include <array>
#include <optional>
#include <span>

#include "schedule/nest/loops.h"
#include "schedule/schedule.h"

namespace tenun::cpu {

/// A product of one row with weights that it unpacks from panels of words. Takes a panel's width at once, and all the
/// codes of a word, or of a small block. False for any other nest.
bool unroll_packed_words(const Nest& nest, Schedule& schedule);

/// A sum of `activation * (code * scale)`, in which one scale serves all the steps that a schedule unrolls. Their sum
/// is then scaled once. If the activations are I16, a dot instruction takes two steps at once.
class ScaledSum {
 public:
  static std::optional<ScaledSum> find(const Nest& nest, const Schedule& schedule, const Reduction& reduction);

  /// The points are the steps of one block for each of the totals.
  void add(LoopWriter& writer, std::vector<Site>& points, const std::vector<kernel::Value>& totals) const;

 private:
  ScaledSum(const Nest& nest, TermId activation, TermId code, TermId scale)
      : nest_(&nest), activation_(activation), code_(code), scale_(scale) {}

  const Term& operand(const Term& term, int position) const { return nest_->terms[term.operands[position]]; }
  /// The vectors of a dot instruction for this step and the next. Nothing if they do not lie in pairs.
  std::optional<std::array<kernel::Value, 2>> pairs_at(LoopWriter& writer, Site& step, Site& next) const;
  /// Absent unless all steps lie in pairs.
  kernel::Value sum_by_dots(LoopWriter& writer, std::span<Site> steps) const;

  const Nest* nest_;
  TermId activation_;
  TermId code_;
  TermId scale_;
};

}  // namespace tenun::cpu
