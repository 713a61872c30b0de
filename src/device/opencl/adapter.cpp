#include "device/opencl/adapter.h"

#include <algorithm>
#include <bit>

#include "platform/error.h"

namespace tenun::opencl {
namespace {

constexpr int64_t kMaxGroupThreads = 256;
/// Some compilers keep a few bytes of a work-group's memory for themselves.
constexpr int64_t kReservedSharedBytes = 64;

/// Zero if the driver has no answer.
template <typename T>
T property(cl_device_id device, cl_device_info name) {
  T value{};
  return api().clGetDeviceInfo(device, name, sizeof value, &value, nullptr) == CL_SUCCESS ? value : T{};
}

std::string text_property(cl_device_id device, cl_device_info name) {
  return query_text(api().clGetDeviceInfo, device, name);
}

/// A driver without devices, or a loader without drivers, gives an error in place of an empty list.
template <typename Handle, typename Query, typename... Arguments>
std::vector<Handle> handles(Query query, Arguments... arguments) {
  cl_uint count = 0;
  if (query(arguments..., 0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  std::vector<Handle> found(count);
  return query(arguments..., count, found.data(), nullptr) == CL_SUCCESS ? found : std::vector<Handle>();
}

/// A simulator claims to be of every type.
bool is_hardware_gpu(cl_device_id device) {
  const auto type = property<cl_device_type>(device, CL_DEVICE_TYPE);
  return (type & CL_DEVICE_TYPE_GPU) != 0 && (type & CL_DEVICE_TYPE_CPU) == 0;
}

/// 1 if the driver does not say.
int smallest_subgroup(cl_device_id device) {
  constexpr cl_device_info kSubgroupSizes = 0x4108;  // CL_DEVICE_SUB_GROUP_SIZES_INTEL
  const auto sizes = property<std::array<size_t, 8>>(device, kSubgroupSizes);
  return sizes[0] == 0 ? 1 : static_cast<int>(*std::min_element(sizes.begin(), std::ranges::find(sizes, 0)));
}

Target target_of(cl_device_id device) {
  const std::string extensions = text(" {} ", text_property(device, CL_DEVICE_EXTENSIONS));
  const auto has = [&](std::string_view name) { return extensions.find(text(" {} ", name)) != std::string::npos; };
  const auto size = [&](cl_device_info name) { return static_cast<int64_t>(property<size_t>(device, name)); };
  const auto bytes = [&](cl_device_info name) { return static_cast<int64_t>(property<cl_ulong>(device, name)); };
  const size_t widest = property<std::array<size_t, 8>>(device, CL_DEVICE_MAX_WORK_ITEM_SIZES)[0];
  const auto group =
      static_cast<int64_t>(std::bit_floor(std::min<size_t>(widest, size(CL_DEVICE_MAX_WORK_GROUP_SIZE))));

  Target target;
  target.vector_registers = gpu_vector_registers(property<cl_uint>(device, CL_DEVICE_VENDOR_ID));
  target.has_fma = (property<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_FMA) != 0;
  // OpenCL does not say how many threads a compute unit holds, only that its largest work-group fits.
  target.threads = property<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS) * std::min<int64_t>(group, 1024);
  if (const int64_t cache = bytes(CL_DEVICE_GLOBAL_MEM_CACHE_SIZE); cache > 0) target.level2_bytes = cache;
  target.element_fmas = kUsualGpuElementFmas;
  target.group_threads = std::min(group, kMaxGroupThreads);
  target.shared_bytes = bytes(CL_DEVICE_LOCAL_MEM_SIZE) - kReservedSharedBytes;
  // Drivers for CPUs offer subgroups too, but only emulate them.
  if (is_hardware_gpu(device) && has("cl_intel_subgroups") && has("cl_intel_required_subgroup_size")) {
    const int threads = smallest_subgroup(device);
    target.subgroup_threads = threads;
    if (has("cl_intel_subgroup_matrix_multiply_accumulate") && (threads == 8 || threads == 16))
      target.matmul_instructions = {half_dpas(DType::F16, threads), half_dpas(DType::BF16, threads)};
  }
  const bool has_full_profile = text_property(device, CL_DEVICE_PROFILE) == "FULL_PROFILE";
  target.converts_f16 = has_full_profile;  // Any other may flush subnormal halves.
  target.has_64_bit_integers = has_full_profile || has("cles_khr_int64");
  target.has_f64 = has("cl_khr_fp64") && target.has_64_bit_integers;
  // An argument takes three parameters and the first task two. Each may be padded to eight bytes.
  target.max_arguments = (size(CL_DEVICE_MAX_PARAMETER_SIZE) / 8 - 2) / 3;
  target.max_buffer_bytes = bytes(CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  if (!target.has_64_bit_integers) target.max_buffer_bytes = std::min<int64_t>(target.max_buffer_bytes, INT32_MAX);
  return target;
}

Adapter describe(cl_platform_id platform, cl_device_id device) {
  const DeviceInfo info{
      .description = text_property(device, CL_DEVICE_NAME),
      .driver = text("{} {}", query_text(api().clGetPlatformInfo, platform, CL_PLATFORM_NAME),
                     text_property(device, CL_DRIVER_VERSION)),
      .memory_bytes = property<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE),
      .is_hardware_gpu = is_hardware_gpu(device),
      .target = target_of(device),
  };
  std::string options = "-cl-std=CL1.2 -w";
  if ((property<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0) {
    options += " -cl-fp32-correctly-rounded-divide-sqrt";
  }
  // Intel's compiler declares the functions only under this macro, and does not always define it.
  if (!info.target.matmul_instructions.empty()) options += " -Dcl_intel_subgroup_matrix_multiply_accumulate";
  return {platform, device, info, options};
}

/// Why Tenun cannot use a device, if it cannot.
std::string_view obstacle(const Adapter& adapter) {
  const auto lacks = [&](cl_device_info name) { return property<cl_bool>(adapter.device, name) == CL_FALSE; };
  if (lacks(CL_DEVICE_AVAILABLE)) return "is not available";
  if (lacks(CL_DEVICE_COMPILER_AVAILABLE)) return "has no compiler";
  if (lacks(CL_DEVICE_ENDIAN_LITTLE)) return "is big-endian";
  if (text_property(adapter.device, CL_DEVICE_OPENCL_C_VERSION) < "OpenCL C 1.2") return "lacks OpenCL 1.2";
  return adapter.info.target.is_gpu() ? "" : "has no work-groups";
}

}  // namespace

std::vector<Adapter> find_adapters() {
  const std::vector<cl_platform_id> platforms = handles<cl_platform_id>(api().clGetPlatformIDs);
  if (platforms.empty()) throw DeviceError("The OpenCL loader finds no driver. {}", kRemedy);
  std::vector<Adapter> adapters;
  std::string refused;
  for (cl_platform_id platform : platforms) {
    for (cl_device_id device : handles<cl_device_id>(api().clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL)) {
      Adapter adapter = describe(platform, device);
      if (const std::string_view reason = obstacle(adapter); reason.empty()) {
        adapters.push_back(std::move(adapter));
      } else {
        refused += text("{} {}. ", adapter.info.description, reason);
      }
    }
  }
  if (adapters.empty()) throw DeviceError("No OpenCL driver offers a device to use. {}{}", refused, kRemedy);
  std::ranges::stable_sort(adapters, std::greater(), [](const Adapter& each) { return each.info.is_hardware_gpu; });
  return adapters;
}

}  // namespace tenun::opencl
