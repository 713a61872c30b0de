#pragma once

#include <cstdint>

#include "kernel/target.h"

namespace tenun {

/// Every figure about a machine that steers a choice of the passes or the schedules. None changes a result beyond
/// rounding. What the target does not tell has the value that is usual for its kind of device.
struct CostModel {
  explicit CostModel(const Target& target);

  struct Caches {
    int64_t line_bytes = 64;
    /// What stays in the first-level cache beside the streams that pass through it.
    int64_t level1_bytes = int64_t{32} << 10;
    int64_t level2_bytes = 0;  ///< Of one core of a CPU, or of a whole GPU.
    /// A larger array is gone from the second-level cache by the time that it is read again.
    int64_t resident_bytes = 0;
    /// What one sweep should touch, if the next one is to find it all there.
    int64_t slab_bytes = 0;
    int64_t private_bytes = 0;  ///< Of all threads' own caches together.
    int64_t shared_bytes = 0;   ///< What a process can count on of the cache behind those.
    /// Memory is read at its full speed in runs of this length.
    int64_t min_run_bytes = 0;
    /// Addresses that are a multiple of this apart compete for a few of a cache's sets.
    int64_t aliasing_bytes = 8192;
    /// The lines that a thread must have asked for to hide memory's latency, of all its streams together.
    int64_t lines_in_flight = 128;
  };

  /// Of computing values against moving them.
  struct Rates {
    /// The float32 multiply-adds that take as long as moving one float to or from memory.
    int64_t element_fmas = 0;
    /// A value that takes no more instructions and loads than these is cheaper to compute again than to store.
    int64_t recompute_instructions = 14;
    int64_t recompute_loads = 2;
    /// Up to here, reading a matmul's weights from memory takes longer than multiplying them.
    int64_t memory_bound_rows = 24;
    /// The multiply-adds that take as long as keeping one of attention's scores: in a cache, and in memory.
    int64_t cached_score_fmas = 64;
    int64_t stored_score_fmas = 256;
  };

  struct Launches {
    /// What takes as long as one more launch: multiply-adds on a GPU, and bytes from memory on a CPU.
    int64_t fmas = 0;
    double bytes = 0;
    /// What a byte weighs that several launches each read again, against one that is passed from one to the next.
    double reread_weight = 1.5;
  };

  /// Of a CPU.
  struct Tasks {
    double start_cycles = 300;
    double wake_cycles = 4000;  ///< For the other threads to join a kernel.
    /// Below this many scalar operations, a task does not pay for being handed to another thread.
    int64_t min_work = 60'000;
    /// Enough to even out the threads' speeds.
    int64_t per_thread = 8;
    /// The share of a task for which a thread waits at the end, since cores differ in speed.
    double unevenness = 0.35;
    /// Work is cut anew where its tasks would leave more than this many threads idle on average.
    double max_idle_threads = 1;
  };

  /// Of a CPU's core, for whole vectors.
  struct Core {
    double fmas_per_cycle = 2;
    int64_t fma_latency = 4;
    double copy_cycles = 4;     ///< Into scratch memory.
    double fetch_cycles = 1.5;  ///< From where a factor lies.
    double find_zeros_cycles = 4;
    double sums_cycles = 0.5;  ///< To add to the sums of earlier blocks.
    double loop_cycles = 0.2;  ///< For each step of a register tile.
    /// The share of a tile's steps at which a ReLU has made all its rows zero, as in pretrained ResNets.
    double skipped_steps = 0.4;
    /// A row alone loads a vector for each multiply-add, so its steps take longer than they do in a tile.
    double single_row_slowdown = 1.3;
    /// How much multiplying slows down for each second-level cache's worth of a task's data that does not stay there.
    double spill_slowdown = 0.05;
  };

  /// In instructions of one of a GPU's threads, unless a name says otherwise.
  struct Gpu {
    double shared_element = 1.5;
    double fetched_element = 6;
    double block = 60;  ///< The barrier and the indices of one block of a matmul.
    double fragment_product = 8;
    /// These count instructions as the vendors' compilers write them, with their addresses: see `make gpu-stats`.
    int64_t shared_access = 2;
    int64_t load = 4;
    int64_t mask = 2;
    int64_t bounds_check = 2;
    int64_t digit = 5;  ///< To split one axis off a flat index.
    /// A matmul's inner loop is dense if multiply-adds are this share of its instructions.
    double dense_share = 0.74;
    /// Hardware runs threads in groups of up to this many, whether or not there are that many.
    int64_t wave_threads = 64;
    int64_t busy_threads = 0;  ///< Enough to keep the device busy.
    /// Threads that read this many elements in a row use most of what memory sends them.
    int64_t coalesced_elements = 8;
    /// Of a thread's registers, for the sums of a matmul and for each factor's way to shared memory.
    int64_t sum_bytes = 0;
    int64_t fetched_bytes = 64;
    int64_t all_sums_bytes = 0;  ///< Of several matmuls at once, beside addresses and the factors of one step.
    /// Shorter parts of a sum do not pay for storing their results.
    int64_t min_matmul_run = 64;
    int64_t min_reduction_run = 256;
    int64_t min_block_rows = 16;  ///< With fewer, most of a block would be empty.
    /// A thread looks through this many of a scatter's indices in the time that the launches of a sort take.
    int64_t max_serial_scatter = 8192;
  };

  /// What it costs a CPU to read so many bytes again, as a share of reading them from memory.
  double reread_share(double bytes) const;

  Caches caches;
  Rates rates;
  Launches launches;
  Tasks tasks;
  Core core;
  Gpu gpu;
};

}  // namespace tenun
