#include "schedule/cpu/sort.h"

#include "platform/error.h"
#include "schedule/cpu/sort/methods.h"

namespace tenun::cpu {

kernel::Kernel write_sort(const Nest& nest, const Target& target) {
  SortWriter writer(nest, target);
  switch (writer.ordering().method) {
    case Sorting::Method::Radix: return write_radix_sort(writer);
    case Sorting::Method::Merge: return write_merge(writer);
    case Sorting::Method::Partition: return write_partition(writer);
    case Sorting::Method::Any: break;
  }
  throw InternalError("a sort without a method has reached a schedule");
}

}  // namespace tenun::cpu
