#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "passes/plan.h"
#include "platform/hash.h"

namespace tenun {

/// What a step of a plan does.
struct StepLabel {
  Digest kernel;
  std::string description;  ///< "product [196,512] over [256]"
  double operations = 0;    ///< A multiply-add counts as two, and any other function as one.
  double bytes = 0;         ///< Read and written, each counted once.
};

StepLabel label_step(const Plan& plan, const Plan::Step& step, const Digest& kernel);

struct Launch : StepLabel {
  double start = 0;  ///< In seconds, on the steady clock.
  double seconds = 0;
};

/// Plans that are built from now on wait for each of their kernels, and note its time.
void start_profile();
bool profiling();
void add_to_profile(const StepLabel& label, std::chrono::steady_clock::time_point start,
                    std::chrono::duration<double> time);
/// The launches since the last call.
std::vector<Launch> take_profile();

}  // namespace tenun
