#include "device/cuda/program.h"

#include <array>
#include <bit>

#include "platform/error.h"

namespace tenun::cuda {

std::string assemble(const Context& context, std::string ptx, const std::string& name) {
  const Context::Scope scope(context);
  std::array<char, 4096> log = {};
  std::array keys = {JitOption::ErrorLog, JitOption::ErrorLogBytes};
  std::array<void*, 2> values = {log.data(), std::bit_cast<void*>(log.size() - 1)};
  LinkHandle link = nullptr;
  check(api().create_link(keys.size(), keys.data(), values.data(), &link), "start its assembler");
  const std::unique_ptr<OpaqueLink, Result (*)(LinkHandle)> owner(link, api().destroy_link);

  void* cubin = nullptr;
  size_t bytes = 0;
  Result result = api().add_to_link(link, kJitInputPtx, ptx.data(), ptx.size() + 1, name.c_str(), 0, nullptr, nullptr);
  if (result == Result::Success) result = api().complete_link(link, &cubin, &bytes);
  if (result != Result::Success) throw DeviceError("{}\n{}", describe(result, "assemble " + name), log.data());
  return {static_cast<const char*>(cubin), bytes};
}

GpuProgram::GpuProgram(const Context& context, const kernel::Kernel& kernel, Grid grid, const std::string& name,
                       std::string_view cubin)
    : context_(context), arguments_(argument_count(kernel)) {
  const Context::Scope scope(context_);
  const std::string image(cubin);  // Aligned, as an ELF file must be.
  check(api().load_module(&module_, image.c_str()), "load a kernel");
  // The driver may put off loading until here.
  const Result found = api().find_function(&launch_.function, module_, name.c_str());
  if (found != Result::Success) unload();
  check(found, "load a kernel");
  launch_.grid[0] = grid.width;
  launch_.grid[1] = grid.height;
  launch_.block[0] = kernel.threads;
}

void GpuProgram::unload() {
  context_.when_idle([&] { api().unload_module(module_); });
}

}  // namespace tenun::cuda
