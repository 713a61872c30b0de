#include "backend/open.h"

#include "backend/kernel/kernel_backend.h"
#include "backend/reference/reference.h"
#include "backend/xla/xla_backend.h"
#include "device/driver.h"

namespace tenun {

std::unique_ptr<Backend> open_backend(std::string_view name) {
  if (name == "reference" || name == "reference:0") return make_reference_backend();
  if (const auto index = find_xla_device(name)) return make_xla_backend(xla::provider().open(*index));
  return make_kernel_backend(open_device(name));
}

}  // namespace tenun
