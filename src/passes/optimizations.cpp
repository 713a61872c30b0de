#include "passes/optimizations.h"

#include <algorithm>
#include <sstream>
#include <string>

#include "platform/error.h"
#include "platform/system.h"

namespace tenun {

Optimizations Optimizations::without(std::string_view names) {
  std::string words(names);
  std::ranges::replace(words, ',', ' ');
  std::istringstream stream(words);
  Optimizations result;
  for (std::string name; stream >> name;) {
    const size_t place = std::ranges::find(kOptimizationNames, name) - kOptimizationNames.begin();
    if (place == kOptimizationNames.size()) {
      std::string known;
      for (const std::string_view each : kOptimizationNames) known += text("{}{}", known.empty() ? "" : ", ", each);
      throw UsageError("TENUN_DISABLE names '{}', which is no optimisation. It takes any of: {}", name, known);
    }
    result.is_off_.set(place);
  }
  return result;
}

Optimizations Optimizations::from_environment() {
  static const Optimizations chosen = [] {
    const std::string winograd = environment_variable("TENUN_WINOGRAD").value_or("1");
    if (winograd != "0" && winograd != "1")
      throw UsageError("TENUN_WINOGRAD is '{}', but can only be 0 or 1", winograd);
    return without(environment_variable("TENUN_DISABLE").value_or("") + (winograd == "0" ? ",winograd" : ""));
  }();
  return chosen;
}

}  // namespace tenun
