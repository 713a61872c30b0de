#include "runtime/backend.h"

#include "device/cpu/cpu_device.h"
#include "platform/error.h"
#include "runtime/kernel_backend.h"
#include "runtime/reference.h"

namespace tenun {

Stored fresh(std::shared_ptr<Buffer> buffer, Layout layout) {
  return {std::move(buffer), 0, std::move(layout), std::make_shared<Derived>()};
}

std::unique_ptr<Backend> open_backend(std::string_view name) {
  const std::string_view kind = name.ends_with(":0") ? name.substr(0, name.size() - 2) : name;
  if (kind == "cpu") return make_kernel_backend(make_cpu_device());
  if (kind == "reference") return make_reference_backend();
  throw UsageError("there is no device '{}': TENUN_DEVICE can be cpu or reference", name);
}

}  // namespace tenun
