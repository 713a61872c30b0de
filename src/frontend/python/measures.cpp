#include "frontend/python/measures.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "device/buffer_pool.h"
#include "execute/profile.h"
#include "execute/stats.h"
#include "platform/text.h"

namespace tenun {

void bind_measures(nanobind::module_& core) {
  core.def("device_name", [] { return stats().device; });
  core.def("seconds_compiling", [] { return static_cast<double>(stats().nanoseconds_compiling) * 1e-9; });
  core.def("peak_device_bytes", peak_pool_bytes);

  nanobind::class_<Launch>(core, "Launch")
      .def_prop_ro("kernel", [](const Launch& launch) { return text("k{}", launch.kernel); })
      .def_ro("description", &Launch::description)
      .def_ro("operations", &Launch::operations)
      .def_ro("bytes", &Launch::bytes)
      .def_ro("start", &Launch::start)
      .def_ro("seconds", &Launch::seconds);
  core.def("start_profile", start_profile);
  core.def("take_profile", take_profile);
}

}  // namespace tenun
