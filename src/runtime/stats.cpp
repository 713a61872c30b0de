#include "runtime/stats.h"

namespace tenun {

Stats& stats() {
  static Stats counters;
  return counters;
}

}  // namespace tenun
