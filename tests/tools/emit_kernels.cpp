// Writes the kernels that graphs would become on a GPU, without running them.
//
//     emit_kernels FORMAT FOLDER GRAPH...
//
// A graph is a file such as TENUN_DUMP's plan0/0-record.txt. Each distinct kernel becomes FOLDER/KIND_DIGEST with the
// format's extension, where KIND is `contraction` or `other`, beside a .txt of its nest, schedule and kernel IR.
// FOLDER/index.tsv has each kernel's name, and for a blocked matmul its multiply-adds and the type of its first factor.
//
// The format `driver` compiles with the machine's Vulkan driver, for the target that it describes. Each kernel's name
// goes to standard error first, so that what the driver prints can be told apart.

#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <set>
#include <sstream>

#include "device/cuda/gpu.h"
#include "device/driver.h"
#include "device/metal/gpu.h"
#include "device/vulkan/api.h"
#include "emit/llvm_ptx.h"
#include "emit/spirv.h"
#include "graph/parse.h"
#include "passes/plan.h"
#include "platform/error.h"
#include "platform/hash.h"
#include "schedule/schedule.h"

namespace tenun {
namespace {

struct Format {
  Target target;
  std::string extension;
  std::function<std::string(const kernel::Kernel&, const std::string& name)> emit;
};

Format ptx(const cuda::Gpu& gpu) {
  const Target target = target_of(gpu);
  return {target, "ptx", [=, processor = ptx_processor(gpu.capability)](const auto& kernel, const auto& name) {
            return emit_ptx(kernel, name, processor, target, fold_tasks(kernel.tasks, gpu.grid_width));
          }};
}

Format spirv(Target target, const FloatControls& controls) {
  target.vector_registers = 32;
  return {target, "spv",
          [=](const auto& kernel, const auto& name) { return emit_spirv(kernel, name, target, controls); }};
}

/// As Intel's driver describes a GPU with so many execution units.
Format intel_opencl(int64_t units, std::vector<MatmulInstruction> matmul_instructions) {
  const Target target{.vector_registers = gpu_vector_registers(0x8086),
                      .has_fma = true,
                      .converts_f16 = true,
                      .threads = units * 256,
                      .element_fmas = kUsualGpuElementFmas,
                      .group_threads = 256,
                      .shared_bytes = 63 << 10,
                      .subgroup_threads = 8,
                      .matmul_instructions = std::move(matmul_instructions),
                      .has_f64 = false};
  return {target, "cl", [=](const auto& kernel, const auto& name) { return opencl_source(kernel, name, target); }};
}

Format apple_metal() {
  const Target target = metal::target_of({.name = "Apple M1",
                                          .is_apple_silicon = true,
                                          .has_bfloat = true,
                                          .has_unified_memory = true,
                                          .shared_bytes = 32 << 10,
                                          .max_buffer_bytes = int64_t{8} << 30});
  return {target, "metal", [=](const auto& kernel, const auto& name) { return metal_source(kernel, name, target); }};
}

Format vulkan_driver() {
  // A driver that compiles for an absent GPU has no means to submit work or to wait for it.
  auto& api = const_cast<vulkan::Api&>(vulkan::vk());
  api.CreateSemaphore = [](auto... /*arguments*/) { return VK_SUCCESS; };
  api.WaitSemaphores = [](auto... /*arguments*/) { return VK_SUCCESS; };
  api.DeviceWaitIdle = [](auto... /*arguments*/) { return VK_SUCCESS; };
  const std::shared_ptr<Device> device = open_device("vulkan");
  return {device->target(), "bin", [=](const auto& kernel, const auto& name) {
            std::cerr << "kernel " << name << '\n';
            std::string binary = device->compile(kernel, name);
            device->load(kernel, name, binary);
            return binary;
          }};
}

Format find_format(std::string_view name) {
  if (name == "driver") return vulkan_driver();
  if (name == "metal") return apple_metal();
  // An Iris Xe and an Arc A770.
  if (name == "tgllp") return intel_opencl(96, {});
  if (name == "dg2") return intel_opencl(512, {half_dpas(DType::F16, 8), half_dpas(DType::BF16, 8)});
  // A T4 and an H100.
  if (name == "sm_75") return ptx({.capability = 75, .multiprocessors = 40, .level2_bytes = 4 << 20});
  if (name == "sm_90") {
    return ptx({.capability = 90,
                .multiprocessors = 132,
                .multiprocessor_threads = 2048,
                .level2_bytes = 50 << 20,
                .kilohertz = 1'980'000,
                .memory_kilohertz = 2'619'000,
                .memory_bus_bits = 5120});
  }
  // A desktop GPU, a laptop's with matrix units, and Apple's through MoltenVK.
  if (name == "vulkan") {
    return spirv({.threads = 1 << 16, .group_threads = 256, .shared_bytes = 64 << 10}, {{32, 64}, {32, 64}, {32, 64}});
  }
  if (name == "cooperative") {
    return spirv({.converts_f16 = true,
                  .threads = 1 << 14,
                  .group_threads = 256,
                  .shared_bytes = 64 << 10,
                  .subgroup_threads = 32,
                  .matmul_instructions = {half_mma(DType::F16), half_mma(DType::BF16)}},
                 {{16, 32, 64}, {16, 32, 64}, {16, 32, 64}});
  }
  if (name == "moltenvk") {
    return spirv({.threads = 1 << 14, .group_threads = 256, .shared_bytes = 32 << 10, .has_f64 = false},
                 {{32}, {}, {32}, {.omits_precise = true}});
  }
  throw UsageError("there is no format '{}'", name);
}

std::string read(const std::filesystem::path& path) {
  std::ostringstream content;
  if (!(content << std::ifstream(path).rdbuf())) throw UsageError("cannot read {}", path.string());
  return content.str();
}

void write(const std::filesystem::path& path, std::string_view content) {
  if (!(std::ofstream(path, std::ios::binary) << content << std::flush))
    throw UsageError("cannot write {}", path.string());
}

std::string describe_matmul(const Nest& nest) {
  const bool is_matmul =
      nest.reductions.size() == 1 && !nest.axes_with(Role::Row).empty() && !nest.axes_with(Role::Column).empty();
  if (!is_matmul) return "0\t";
  int64_t multiply_adds = 1;
  for (const Axis& axis : nest.axes) multiply_adds *= axis.extent;
  return text("{}\t{}", multiply_adds, nest.terms[nest.reductions[0].factors[0]].dtype);
}

void emit_kernels(const Format& format, const std::filesystem::path& folder, std::span<char* const> graphs) {
  std::filesystem::create_directories(folder);
  std::set<Digest> nests;
  std::set<std::string> names;
  std::string index;
  for (const char* graph : graphs) {
    for (const auto& [nest, arguments, operations] : make_plan(parse_graph(read(graph)), format.target, "plan").steps) {
      if (!nests.insert(digest(to_text(nest))).second) continue;
      const Schedule schedule = candidate_schedules(nest, format.target).front();
      const kernel::Kernel kernel = apply_schedule(nest, schedule, format.target);
      verify(kernel);
      const std::string name =
          text("{}_{}", nest.reductions.empty() ? "other" : "contraction", digest(to_text(kernel)));
      if (!names.insert(name).second) continue;
      write(folder / text("{}.txt", name), text("{}\n{}\n\n{}", nest, schedule, kernel));
      write(folder / text("{}.{}", name, format.extension), format.emit(kernel, name));
      index += text("{}\t{}\n", name, describe_matmul(nest));
    }
  }
  write(folder / "index.tsv", index);
}

}  // namespace
}  // namespace tenun

int main(int count, char** arguments) {
  try {
    if (count < 4) throw tenun::UsageError("usage: emit_kernels FORMAT FOLDER GRAPH...");
    tenun::emit_kernels(tenun::find_format(arguments[1]), arguments[2], {arguments + 3, arguments + count});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
