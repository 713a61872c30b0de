#include "device/metal/gpu.h"

#include <algorithm>

#include "emit/c_source.h"
#include "platform/error.h"

namespace tenun::metal {
namespace {

constexpr int64_t kFamilyApple7 = 1007;
constexpr int64_t kBufferSlots = 31;
/// macOS 11, which brought 64-bit integers in buffers. It gives this number to programs that were built before it.
constexpr SystemVersion kOldestSystem = {10, 16, 0};
constexpr SystemVersion kSystemWithBfloat = {14, 0, 0};

/// Metal does not say how many threads run at once, so this is only the order of magnitude for the kind of GPU.
int64_t resident_threads(const Traits& traits) {
  if (traits.name.ends_with(" Ultra")) return 1 << 17;
  if (traits.name.ends_with(" Max") || !traits.has_unified_memory) return 1 << 16;
  return traits.name.ends_with(" Pro") ? 1 << 15 : 1 << 14;
}

Gpu describe(Object device, Id process) {
  Id handle = device.get();
  const bool is_apple_silicon = api().supports_family(handle, kFamilyApple7);
  const Traits traits{
      .name = read_string(api().name(handle)),
      .is_apple_silicon = is_apple_silicon,
      .has_bfloat = is_apple_silicon && api().is_system_at_least(process, kSystemWithBfloat),
      .has_unified_memory = api().has_unified_memory(handle),
      .shared_bytes = static_cast<int64_t>(api().max_shared_bytes(handle)),
      .max_buffer_bytes = static_cast<int64_t>(api().max_buffer_bytes(handle)),
  };
  const DeviceInfo info{
      .description = traits.name,
      .driver = text("Metal, macOS {}", read_string(api().system_version(process))),
      .memory_bytes = api().working_set_bytes(handle),
      .is_hardware_gpu = true,
      .target = target_of(traits),
  };
  return {std::move(device), traits, info};
}

std::vector<Object> all_devices() {
  std::vector<Object> devices;
  const Object array(api().copy_all_devices());
  const uint64_t count = array ? api().count(array.get()) : 0;
  for (uint64_t index = 0; index < count; ++index) devices.push_back(retained(api().object_at(array.get(), index)));
  if (!devices.empty()) return devices;
  // A sandbox or a virtual machine may list none, and still have a default.
  if (Object device(api().create_default_device()); device) devices.push_back(std::move(device));
  return devices;
}

}  // namespace

Target target_of(const Traits& traits) {
  constexpr uint32_t kIntel = 0x8086;
  Target target;
  target.vector_registers = gpu_vector_registers(traits.name.starts_with("Intel") ? kIntel : 0);
  target.threads = resident_threads(traits);
  target.element_fmas = kUsualGpuElementFmas;
  target.group_threads = 256;
  target.shared_bytes = traits.shared_bytes;
  target.has_f64 = false;
  target.max_arguments = kBufferSlots - 1;                          // The first task takes one.
  target.max_buffer_bytes = traits.max_buffer_bytes / 4096 * 4096;  // Buffers are rounded up.
  // The others choose the width of SIMD-groups for each kernel, have no matrices, and compile with their makers' code.
  if (!traits.is_apple_silicon) return target;
  target.has_fma = true;
  target.converts_f16 = true;
  target.subgroup_threads = 32;
  target.matmul_instructions = {simdgroup_mma(DType::F16), simdgroup_mma(DType::F32)};
  if (traits.has_bfloat) target.matmul_instructions.push_back(simdgroup_mma(DType::BF16));
  return target;
}

std::vector<Gpu> find_gpus() {
  if (is_inherited()) throw DeviceError("A forked child cannot use Metal once its parent has loaded it.");
  const AutoreleasePool pool;
  Id process = api().process_info(api().find_class("NSProcessInfo"));
  if (!api().is_system_at_least(process, kOldestSystem)) throw DeviceError("Tenun needs macOS 11 or later for Metal.");
  std::vector<Gpu> gpus;
  for (Object& device : all_devices()) gpus.push_back(describe(std::move(device), process));
  if (gpus.empty()) throw DeviceError("Metal finds no GPU. A sandbox or a virtual machine may hide it.");
  std::ranges::stable_sort(gpus, std::greater(), [](const Gpu& gpu) {
    return std::pair(gpu.traits.is_apple_silicon, !gpu.traits.has_unified_memory);
  });
  return gpus;
}

}  // namespace tenun::metal
