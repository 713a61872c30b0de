#pragma once

#include <vector>

#include "kernel/kernel.h"

namespace tenun::test {

/// The values of one task, with each element as Scalar::bits. A value lies thread by thread, or for a fragment,
/// subgroup by subgroup and row by row. Values that are never alive together share their place, so that a long kernel
/// stays in the processor's cache.
class Registers {
 public:
  Registers(const kernel::Kernel& kernel, int64_t subgroup_threads);

  /// Null for kNone.
  uint64_t* operator[](kernel::ValueId id) { return id == kernel::kNone ? nullptr : &elements_[places_[id]]; }
  /// The End of a Loop or an If.
  kernel::ValueId end_of(kernel::ValueId block) const { return ends_[block]; }

 private:
  std::vector<kernel::ValueId> ends_;
  std::vector<int64_t> places_;
  std::vector<uint64_t> elements_;
};

}  // namespace tenun::test
