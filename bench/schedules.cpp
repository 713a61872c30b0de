// Times every candidate schedule of each kernel of some graphs, to show where the cost models choose badly.
//
//     time_schedules DEVICE GRAPH...
//
// A graph is a file such as TENUN_DUMP's plan0/0-record.txt. For each distinct nest it prints the launches in one run
// and the nest, then each candidate's microseconds in the cost model's order.

#include <algorithm>
#include <iostream>
#include <map>

#include "backend/kernel/kernel_cache.h"
#include "backend/kernel/trial.h"
#include "device/driver.h"
#include "graph/parse.h"
#include "passes/plan.h"
#include "platform/error.h"
#include "platform/files.h"

namespace tenun {
namespace {

void time_schedules(Device& device, const std::string& path) {
  const std::optional<std::string> graph = read_file(path);
  if (!graph) throw UsageError("cannot read {}", path);
  const Plan plan = make_plan(parse_graph(*graph), device.target(), "plan");
  std::map<std::string, Tuner::Choice> by_nest;
  std::vector<Tuner::Choice*> choices;
  for (const Plan::Step& step : plan.steps) {
    Tuner::Choice& choice = by_nest[to_text(step.nest)];
    if (choice.launches++ > 0) continue;
    choice = {&step.nest, 1, candidate_schedules(step.nest, device.target())};
    choices.push_back(&choice);
  }
  KernelCache kernels(device, {});
  const std::vector<Tuner::Programs> programs = kernels.build_candidates(choices);
  double first = 0;
  double best = 0;
  for (size_t each = 0; each < choices.size(); ++each) {
    const auto& [nest, launches, candidates, chosen, sizes] = *choices[each];
    std::cout << text("\n{} launches of\n{}", launches, *nest);
    Trial trial(device, *nest, sizes);
    std::vector<double> times;
    for (size_t candidate = 0; candidate < candidates.size() && programs[each][candidate]; ++candidate) {
      times.push_back(1e6 *
                      trial.time(*programs[each][candidate], Trial::Seconds::max(), Trial::Seconds(0.01)).count());
      std::cout << text("{:10.2f} us  {}\n", times.back(), candidates[candidate]);
    }
    if (times.empty()) continue;
    first += static_cast<double>(launches) * times.front();
    best += static_cast<double>(launches) * std::ranges::min(times);
  }
  std::cout << text("\n{}: {} launches take {:.0f} us with the first candidates, and {:.0f} us with the best\n", path,
                    plan.steps.size(), first, best)
            << std::flush;
}

}  // namespace
}  // namespace tenun

int main(int count, char** arguments) {
  try {
    if (count < 3) throw tenun::UsageError("usage: time_schedules DEVICE GRAPH...");
    const std::unique_ptr<tenun::Device> device = tenun::open_device(arguments[1]);
    for (const char* path : std::span(arguments + 2, count - 2)) tenun::time_schedules(*device, path);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
