#include "frontend/python/containers.h"

#include <unordered_set>
#include <vector>

namespace nb = nanobind;

namespace tenun {
namespace {

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// Walks nested dicts, lists and tuples. Gives each dict and list, once, with a shallow copy of it, and all instances
/// of `leaf_type`.
nb::tuple copy_containers(const nb::tuple& roots, const nb::type_object& leaf_type) {
  nb::list copies;
  nb::list leaves;
  std::unordered_set<PyObject*> seen;
  std::vector<nb::object> waiting = {roots};
  while (!waiting.empty()) {
    const nb::object value = std::move(waiting.back());
    waiting.pop_back();
    if (PyDict_Check(value.ptr()) && seen.insert(value.ptr()).second) {
      const auto copy = nb::borrow<nb::dict>(checked(PyDict_Copy(value.ptr())));
      copies.append(nb::make_tuple(value, copy));
      for (const auto [key, member] : copy) waiting.push_back(nb::borrow(member));
    } else if (PyTuple_Check(value.ptr()) || (PyList_Check(value.ptr()) && seen.insert(value.ptr()).second)) {
      const auto copy = nb::borrow<nb::tuple>(checked(PySequence_Tuple(value.ptr())));
      if (PyList_Check(value.ptr())) copies.append(nb::make_tuple(value, copy));
      for (const nb::handle member : copy) waiting.push_back(nb::borrow(member));
    } else if (PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(leaf_type.ptr())) != 0) {
      leaves.append(value);
    }
  }
  return nb::make_tuple(copies, leaves);
}

}  // namespace

void bind_containers(nb::module_& core) { core.def("copy_containers", copy_containers); }

}  // namespace tenun
