#include "device/cuda/gpu.h"

#include <algorithm>
#include <array>

#include "device/cuda/api.h"

namespace tenun::cuda {

namespace {

int64_t element_fmas(const Gpu& gpu) {
  const bool has_half_the_lanes = gpu.capability == 60 || (gpu.capability >= 70 && gpu.capability <= 80);
  const int64_t fmas = int64_t{gpu.kilohertz} * gpu.multiprocessors * (has_half_the_lanes ? 64 : 128);
  const int64_t elements = int64_t{2} * gpu.memory_kilohertz * gpu.memory_bus_bits / 32;
  return elements > 0 && fmas > elements ? fmas / elements : kUsualGpuElementFmas;
}

}  // namespace

Gpu query_gpu(int ordinal) {
  Gpu gpu;
  check(api().device_at(&gpu.device, ordinal), "find a GPU");
  const auto attribute = [&](Attribute which) {
    int value = 0;
    check(api().device_attribute(&value, which, gpu.device), "describe a GPU");
    return value;
  };
  gpu.capability = 10 * attribute(Attribute::CapabilityMajor) + attribute(Attribute::CapabilityMinor);
  gpu.multiprocessors = attribute(Attribute::Multiprocessors);
  gpu.multiprocessor_threads = attribute(Attribute::MostMultiprocessorThreads);
  gpu.level2_bytes = attribute(Attribute::Level2Bytes);
  gpu.kilohertz = attribute(Attribute::Kilohertz);
  gpu.memory_kilohertz = attribute(Attribute::MemoryKilohertz);
  gpu.memory_bus_bits = attribute(Attribute::MemoryBusBits);
  gpu.block_threads = attribute(Attribute::MostBlockThreads);
  gpu.shared_bytes = attribute(Attribute::MostBlockSharedBytes);
  gpu.grid_width = attribute(Attribute::MostGridWidth);
  gpu.grid_height = attribute(Attribute::MostGridHeight);
  check(api().device_bytes(&gpu.memory_bytes, gpu.device), "describe a GPU");
  std::array<char, 256> name = {};
  check(api().device_name(name.data(), name.size() - 1, gpu.device), "name a GPU");
  gpu.name = name.data();
  return gpu;
}

Target target_of(const Gpu& gpu) {
  constexpr int64_t kParameterBytes = 4096;
  Target target;
  target.vector_bytes = 16;
  target.vector_registers = 32;  // Of four words each, which leaves a multiprocessor room for 512 threads.
  target.has_fma = true;
  target.converts_f16 = true;
  target.threads = int64_t{gpu.multiprocessors} * gpu.multiprocessor_threads;
  target.level2_bytes = gpu.level2_bytes;
  target.element_fmas = element_fmas(gpu);
  target.group_threads = std::min(gpu.block_threads, 256);
  target.shared_bytes = gpu.shared_bytes;
  target.subgroup_threads = 32;
  target.has_async_copies = gpu.capability >= 80;
  if (gpu.capability >= 75) target.matmul_instructions.push_back(half_mma(DType::F16));
  if (gpu.capability >= 80)
    target.matmul_instructions.insert(target.matmul_instructions.end(), {half_mma(DType::BF16), kTf32Mma});
  target.max_arguments = kParameterBytes / sizeof(Address);
  return target;
}

}  // namespace tenun::cuda
