#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "execute/stats.h"
#include "frontend/python/cache.h"
#include "frontend/python/check.h"
#include "frontend/python/containers.h"
#include "frontend/python/devices.h"
#include "frontend/python/gil.h"
#include "frontend/python/interrupt.h"
#include "frontend/python/measures.h"
#include "frontend/python/onnx.h"
#include "frontend/python/program_line.h"
#include "frontend/python/tile.h"
#include "frontend/python/xla.h"
#include "platform/cores.h"
#include "platform/error.h"
#include "platform/system.h"
#include "platform/thread_pool.h"
#include "record/recorder.h"

namespace nb = nanobind;

namespace tenun {
namespace {

std::map<std::string, int64_t> fallbacks() {
  const std::scoped_lock lock(stats().fallbacks_mutex);
  return stats().fallbacks;
}

void count_fallback(const std::string& name) {
  const std::scoped_lock lock(stats().fallbacks_mutex);
  ++stats().fallbacks[name];
}

nb::dict counters() {
  nb::dict result;
  result["plans_built"] = stats().plans_built.load();
  result["kernels_compiled"] = stats().kernels_compiled.load();
  result["kernels_launched"] = stats().kernels_launched.load();
  result["kernels_on_host"] = stats().kernels_on_host.load();
  result["fallbacks"] = fallbacks();
  return result;
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const OutOfMemoryError& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  } catch (const IndexError& error) {
    PyErr_SetString(PyExc_IndexError, error.what());
  }
}

}  // namespace
}  // namespace tenun

NB_MODULE(_core, core) {
  nb::set_leak_warnings(false);  // An autograd graph may hold a Tile program until the process ends.
  nb::register_exception_translator(tenun::translate);
  core.attr("version") = TENUN_VERSION;
  tenun::bind_cache(core);
  tenun::bind_check(core);
  tenun::bind_devices(core);
  tenun::bind_measures(core);
  tenun::bind_onnx(core);
  tenun::bind_program_line(core);
  tenun::bind_tile(core);
  tenun::bind_containers(core);
  tenun::offer_xla();
  tenun::watch_interrupts();
  core.def("stats", tenun::counters);
  core.def("count_fallback", tenun::count_fallback);
  core.def("host_resources", [] { return std::pair(tenun::usable_cores(), tenun::physical_memory()); });
  core.def("set_process_thread_limit", tenun::set_process_thread_limit);
  core.def("set_own_thread_limit", tenun::set_own_thread_limit);
  core.def("open_device", [] { tenun::Recorder::instance(); }, nb::call_guard<tenun::WithoutGil>());
  core.def("drain", [] { tenun::Recorder::instance().drain(); }, nb::call_guard<tenun::WithoutGil>());
  core.def("begin_step", [] { tenun::Recorder::instance().begin_step(); }, nb::call_guard<tenun::WithoutGil>());
  core.def("end_step", [] { tenun::Recorder::instance().end_step(); }, nb::call_guard<tenun::WithoutGil>());
  core.def(
      "abandon_step", [] { return tenun::Recorder::instance().abandon_step(); }, nb::call_guard<tenun::WithoutGil>());
  core.def("errors_thrown", [] { return tenun::Recorder::instance().errors_thrown(); });
  core.def("cut", [] { tenun::Recorder::instance().cut(); }, nb::call_guard<tenun::WithoutGil>());
  core.def("wait", [] { tenun::Recorder::instance().wait(); }, nb::call_guard<tenun::WithoutGil>());
}
