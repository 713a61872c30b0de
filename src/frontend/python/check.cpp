#include "frontend/python/check.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "backend/open.h"
#include "check/checked_backend.h"
#include "check/examine.h"
#include "setup/device_choice.h"

namespace tenun {
namespace {

constexpr std::string_view kReproducer =
    R"("""Runs graph.txt on the inputs beside it, and compares the result with an independent computation.

It takes the device that any program would get, or the one that TENUN_DEVICE names.
"""

import sys
from pathlib import Path

from tenun import _core

folder = Path(__file__).parent
print((folder / "graph.txt").read_text(), flush=True)
if difference := _core.replay_fault(folder):
    sys.exit(f"The device gets this wrong.\n{difference}")
print("The device gets this right.")
)";

}  // namespace

void bind_check(nanobind::module_& core) {
  set_reproducer("reproduce.py", std::string(kReproducer));
  core.def("replay_fault",
           [](const std::filesystem::path& folder) { return replay_fault(*open_backend(default_device()), folder); });
  core.def("largest_checked_error", check::largest_error);
  core.def("check_counts", [] {
    const CheckCounts& counts = check_counts();
    return std::tuple(counts.compared.load(), counts.unchecked.load(), counts.findings.load());
  });
}

}  // namespace tenun
