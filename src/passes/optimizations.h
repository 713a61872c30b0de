#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <string_view>

namespace tenun {

/// What a plan is right without. Most are passes of the same name.
enum class Optimization : uint8_t {
  CommuteGathers,
  NarrowFactors,
  FuseAttention,
  SortKernels,  ///< Radix sort, merging and partitioning on a CPU.
  SortScatters,
  MatrixRoutines,  ///< Factoring and solving in one kernel on a CPU.
  Winograd,
  PrepareWeights,
  HoistSmall,
  InlineElementwise,  ///< Computing elementwise values inside their readers.
  InlineTransforms,
  Fuse,
  Donation,   ///< Overwriting the inputs that nothing else holds.
  SkipZeros,  ///< Leaving out a matmul's products with the zeros that a ReLU made, on a CPU.
  SliceSteps,
  MatmulInstructions,  ///< Dot instructions and matrix units.
  SymbolicPlans,
  RememberSizes,  ///< Keeping on disk which sizes vary and which recur.
};

inline constexpr std::array<std::string_view, 18> kOptimizationNames = {
    "commute_gathers",     "narrow_factors", "fuse_attention",  "sort_kernels", "sort_scatters",
    "matrix_routines",     "winograd",       "prepare_weights", "hoist_small",  "inline_elementwise",
    "inline_transforms",   "fuse",           "donation",        "skip_zeros",   "slice_steps",
    "matmul_instructions", "symbolic_plans", "remember_sizes"};

/// Those that are switched on. By default, all are.
class Optimizations {
 public:
  /// All but those of a list of names, apart by commas. Throws UsageError for an unknown name.
  static Optimizations without(std::string_view names);
  /// All but those that TENUN_DISABLE and TENUN_WINOGRAD switch off. They are read once.
  static Optimizations from_environment();

  bool has(Optimization which) const { return !is_off_[static_cast<size_t>(which)]; }

 private:
  std::bitset<kOptimizationNames.size()> is_off_;
};

}  // namespace tenun
