// Shows the device's kernels in `torch.profiler`, as ranges inside whichever call made them run.

#include <ATen/record_function.h>
#include <torch/library.h>

#include "execute/annotation.h"

namespace tenun::bridge {
namespace {

void run_in_range(const std::string& name, const std::function<void()>& work) {
  at::RecordFunction range(at::RecordScope::FUNCTION);
  const std::string label = "tenun::" + name;
  if (range.isActive()) range.before(label);
  work();
}

TORCH_LIBRARY_FRAGMENT(tenun, library) {
  library.def("show_kernels", [](bool shows) { set_annotator(shows ? run_in_range : nullptr); });
}

}  // namespace
}  // namespace tenun::bridge
