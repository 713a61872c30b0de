#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "execute/stage.h"
#include "passes/plan.h"
#include "platform/hash.h"

namespace tenun {

/// What a step of a plan does.
struct StepLabel {
  /// The Bools by which it skips work.
  struct Mask {
    Plan::Argument first;
    size_t bytes = 0;
  };

  Digest kernel;
  std::string description;  ///< "matmul [196,512] over [256]"
  double operations = 0;    ///< A multiply-add counts as two, and any other function as one.
  double bytes = 0;         ///< Read and written, each counted once.
  std::optional<Mask> mask = std::nullopt;
  std::string calls = {};  ///< The front end's, such as "mm, relu".
};

StepLabel label_step(const Plan& plan, const Plan::Step& step, const Digest& kernel);
/// Leaves out the share of the operations and bytes that the step's mask has let it skip in this run.
StepLabel without_masked_work(StepLabel label, const Frame& frame, Memory& memory);

struct Launch : StepLabel {
  double start = 0;  ///< In seconds, on the steady clock.
  double seconds = 0;
};

/// Plans that are built from now on are for exact sizes, wait for each of their kernels, and note its time.
void start_profile();
bool profiling();
void add_to_profile(const StepLabel& label, std::chrono::steady_clock::time_point start,
                    std::chrono::duration<double> time);
/// The launches since the last call.
std::vector<Launch> take_profile();

}  // namespace tenun
