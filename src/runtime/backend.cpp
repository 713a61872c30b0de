#include "runtime/backend.h"

#include "device/driver.h"
#include "runtime/kernel_backend.h"
#include "runtime/reference.h"
#include "runtime/xla_backend.h"

namespace tenun {

Stored fresh(std::shared_ptr<Buffer> buffer, Layout layout) {
  return {std::move(buffer), 0, std::move(layout), std::make_shared<Derived>()};
}

void Backend::copy(BufferView to, BufferView from, size_t bytes) {
  std::vector<std::byte> passing(bytes);
  memory().download(passing, from);
  memory().upload(to, passing);
}

std::unique_ptr<Backend> open_backend(std::string_view name) {
  if (name == "reference" || name == "reference:0") return make_reference_backend();
  if (const auto index = find_xla_device(name)) return make_xla_backend(xla::provider().open(*index));
  return make_kernel_backend(open_device(name));
}

}  // namespace tenun
