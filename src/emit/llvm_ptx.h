#pragma once

#include <cstdint>
#include <string>

#include "emit/llvm_object.h"

namespace tenun {

/// The newest kind of PTX that LLVM can write for a GPU of this compute capability (86 for 8.6). Its version is the
/// oldest that will do, which any driver of such a GPU takes. Throws DeviceError if the GPU is too old.
Processor ptx_processor(int capability);

/// Tasks in rows. Blocks past the last task do nothing.
struct Grid {
  int64_t width = 1;
  int64_t height = 1;
};
Grid fold_tasks(int64_t tasks, int64_t max_width);

/// PTX whose entry `name` takes one pointer for each argument, and runs on `grid` with blocks of `kernel.threads`.
std::string emit_ptx(const kernel::Kernel& kernel, const std::string& name, const Processor& processor,
                     const Target& target, Grid grid);

}  // namespace tenun
