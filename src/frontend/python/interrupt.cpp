#include "frontend/python/interrupt.h"

#include "frontend/python/gil.h"
#include "platform/interrupt.h"

namespace nb = nanobind;

namespace tenun {
namespace {

/// It calls only functions that are written in C, since Python code would run the handlers of all waiting signals.
bool has_default_handler() {
  const nb::object signals = nb::borrow(PyDict_GetItemString(PyImport_GetModuleDict(), "_signal"));
  return signals.is_valid() &&
         signals.attr("getsignal")(signals.attr("SIGINT")).is(signals.attr("default_int_handler"));
}

bool awaits_keyboard_interrupt() {
  if (!nb::is_alive() || Py_IsInitialized() == 0 || PyGILState_GetThisThreadState() == nullptr) return false;
  const WithGil lock;
  if (!has_default_handler() || PyOS_InterruptOccurred() == 0) return false;
  PyErr_SetInterrupt();  // Asking has cleared the signal.
  return true;
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Interrupted&) {
    if (PyErr_CheckSignals() == 0) PyErr_SetNone(PyExc_KeyboardInterrupt);
  }
}

}  // namespace

void watch_interrupts() {
  set_interrupt_test(awaits_keyboard_interrupt);
  nb::register_exception_translator(translate);
}

}  // namespace tenun
