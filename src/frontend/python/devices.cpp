#include "frontend/python/devices.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "backend/open.h"
#include "backend/xla/xla_backend.h"
#include "device/driver.h"
#include "platform/error.h"
#include "setup/self_test.h"
#include "setup/settings.h"
#include "setup/speed.h"

namespace nb = nanobind;

namespace tenun {
namespace {

std::vector<std::string_view> driver_names() {
  std::vector<std::string_view> names;
  for (const Driver& driver : drivers()) names.push_back(driver.name);
  names.push_back(xla::kName);
  return names;
}

std::vector<DeviceInfo> list_devices(std::string_view name) {
  if (name == xla::kName) return xla::provider().list();
  for (const Driver& driver : drivers()) {
    if (driver.name == name) return driver.list();
  }
  throw UsageError("there is no driver '{}'", name);
}

std::vector<std::string_view> types_of(const DeviceInfo& info) {
  std::vector<std::string_view> names;
  for (const DType dtype : kDTypes) {
    if (info.target.holds(dtype)) names.push_back(to_text(dtype));
  }
  return names;
}

std::vector<std::string_view> matrix_types_of(const DeviceInfo& info) {
  std::vector<std::string_view> names;
  for (const MatmulInstruction& each : info.target.matmul_instructions) {
    if (each.m > 1) names.push_back(each == kTf32Mma ? "tf32" : to_text(each.left));
  }
  return names;
}

}  // namespace

void bind_devices(nb::module_& core) {
  nb::class_<DeviceInfo>(core, "DeviceInfo")
      .def_ro("description", &DeviceInfo::description)
      .def_ro("driver", &DeviceInfo::driver)
      .def_ro("memory_bytes", &DeviceInfo::memory_bytes)
      .def_ro("is_hardware_gpu", &DeviceInfo::is_hardware_gpu)
      .def_prop_ro("types", types_of)
      .def_prop_ro("matrix_types", matrix_types_of);
  core.def("driver_names", driver_names);
  core.def("list_devices", list_devices);

  nb::class_<SelfTestFailure>(core, "SelfTestFailure")
      .def_ro("operation", &SelfTestFailure::operation)
      .def_ro("problem", &SelfTestFailure::problem);
  core.def("self_test", [](std::string_view name, const std::function<void(std::string_view)>& announce) {
    if (const auto index = find_xla_device(name)) {
      return self_test(*open_backend(name), xla::provider().list()[*index].target, announce);
    }
    return self_test(open_device(name), SelfTestDepth::Full, announce);
  });

  nb::class_<Speed>(core, "Speed")
      .def_ro("operations_per_second", &Speed::operations_per_second)
      .def_ro("bytes_per_second", &Speed::bytes_per_second);
  core.def("measure_speed", [](std::string_view name) {
    return find_xla_device(name) ? measure_speed(*open_backend(name)) : measure_speed(open_device(name));
  });

  nb::class_<Settings>(core, "Settings")
      .def(nb::init<std::string, std::string, size_t>())
      .def_ro("driver", &Settings::driver)
      .def_ro("description", &Settings::description)
      .def_ro("ordinal", &Settings::ordinal);
  core.def("settings_file", settings_file);
  core.def("read_settings", read_settings);
  core.def("write_settings", write_settings);
}

}  // namespace tenun
