#include "execute/stats.h"

namespace tenun {

Stats& stats() {
  static Stats counters;
  return counters;
}

}  // namespace tenun
