#include "record/traced_function.h"

#include "record/device_function.h"

namespace tenun {

class TracedFunction::Cache : public DeviceFunction {};

TracedFunction::TracedFunction() : cache_(new Cache) {}

TracedFunction::~TracedFunction() { delete cache_; }

std::vector<HostArray> TracedFunction::call(std::vector<int64_t> variant, std::span<const HostArray> arguments,
                                            const Body& body, const std::vector<bool>& is_open) {
  std::vector<ConcreteValue> values;
  values.reserve(arguments.size());
  for (const HostArray& argument : arguments) values.push_back({argument});
  std::vector<HostArray> results;
  for (ConcreteValue& result : cache_.load()->call(std::move(variant), values, body, is_open, Cache::Destination::Host))
    results.push_back(std::move(result.host));
  return results;
}

}  // namespace tenun
