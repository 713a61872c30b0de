#include "frontend/python/program_line.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <vector>

#include "execute/origin.h"
#include "frontend/python/gil.h"
#include "platform/text.h"

namespace nb = nanobind;

namespace tenun {
namespace {

// Beginnings of file names. The interpreter's lock guards both.
std::vector<std::string> frameworks;  // Their lines are never named.
std::vector<std::string> libraries;   // Their lines are named, along with the user's line that led there.

bool is_among(const std::vector<std::string>& prefixes, std::string_view file) {
  return std::ranges::any_of(prefixes, [&](const std::string& prefix) { return file.starts_with(prefix); });
}

std::string file_of(PyFrameObject* frame) {
  const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  const nb::object name = code.attr("co_filename");
  const auto encoded = nb::steal<nb::bytes>(PyUnicode_AsEncodedString(name.ptr(), "utf-8", "backslashreplace"));
  if (!encoded.is_valid()) throw nb::python_error();
  return encoded.c_str();
}

std::string find_line() {
  if (!nb::is_alive() || PyGILState_GetThisThreadState() == nullptr) return "";
  const WithGil lock;
  std::string in_library;
  // The stable ABI lacks PyFrame_GetBack.
  for (nb::object held = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame())); held.is_valid() && !held.is_none();
       held = held.attr("f_back")) {
    auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    if (const std::string file = file_of(frame); !is_among(frameworks, file)) {
      std::string line = text("{}:{}", file, PyFrame_GetLineNumber(frame));
      if (!is_among(libraries, file)) return in_library.empty() ? line : text("{}, by way of {}", line, in_library);
      if (in_library.empty()) in_library = std::move(line);
    }
  }
  return in_library;
}

}  // namespace

void bind_program_line(nb::module_& core) {
  set_program_line(find_line);
  core.def("add_framework", [](std::string prefix) { frameworks.push_back(std::move(prefix)); });
  core.def("add_library", [](std::string prefix) { libraries.push_back(std::move(prefix)); });
}

}  // namespace tenun
