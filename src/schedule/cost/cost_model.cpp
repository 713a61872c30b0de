#include "schedule/cost/cost_model.h"

#include <algorithm>

#include "graph/size.h"

namespace tenun {

CostModel::CostModel(const Target& target) {
  caches.level2_bytes = target.level2_bytes;
  caches.resident_bytes = target.level2_bytes / 2;
  caches.slab_bytes = ceil_div(target.level2_bytes, 8);
  caches.private_bytes = target.threads * target.level2_bytes;
  caches.shared_bytes = 6 * caches.private_bytes;
  caches.min_run_bytes = target.level2_bytes / 4096;
  rates.element_fmas = target.element_fmas;
  if (target.is_gpu()) {
    launches.fmas = 200 * target.threads;
    gpu.busy_threads = target.threads / 8;
    gpu.sum_bytes = target.vector_registers * target.vector_bytes / 2;
    gpu.all_sums_bytes = 2 * gpu.sum_bytes - 96;
  } else {
    // Each launch hands its results from one core's cache to another's.
    launches.bytes = static_cast<double>(caches.private_bytes) / 12;
  }
}

double CostModel::reread_share(double bytes) const {
  const auto missed = [&](int64_t cache_bytes) { return bytes / (bytes + static_cast<double>(cache_bytes)); };
  // The shared cache is about a third of the way to memory.
  return missed(caches.private_bytes) / 3 + missed(caches.shared_bytes) * 2 / 3;
}

}  // namespace tenun
