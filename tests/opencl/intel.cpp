// A layer that makes the driver below it pose as that of an Intel GPU with matrix units, and with subgroups of the size
// that SUBGROUP gives. It follows the specifications of cl_intel_subgroups and
// cl_intel_subgroup_matrix_multiply_accumulate. Threads exchange values through local memory, so all of a work-group
// must call these functions together.

#include <array>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>

#include "layer.h"

namespace {

constexpr cl_device_info kSubgroupSizes = 0x4108;
constexpr cl_ulong kScratchBytes = 8192;

// Of the left factor, a thread has 16 / SUBGROUP neighbours in each of the 8 rows. Of the right factor and of the sums,
// it has one column.
constexpr std::string_view kFunctions = R"(
#define get_sub_group_local_id() (get_local_id(0) % SUBGROUP)
#define intel_reqd_sub_group_size(size)
#define intel_sub_group_shuffle_xor(value, mask) shuffle_xor(scratch, value, mask)
#define intel_sub_group_f16_f16_matrix_mad_k16(a, b, sums) matrix_mad(scratch, false, a, b, sums)
#define intel_sub_group_bf16_bf16_matrix_mad_k16(a, b, sums) matrix_mad(scratch, true, a, b, sums)
#define SHUFFLE(T)                                                                     \
  __attribute__((overloadable)) T shuffle_xor(__local ulong* scratch, T value, uint mask) { \
    __local T* values = (__local T*)scratch;                                           \
    values[get_local_id(0)] = value;                                                   \
    barrier(CLK_LOCAL_MEM_FENCE);                                                      \
    value = mask < SUBGROUP ? values[get_local_id(0) ^ mask] : 0;                      \
    barrier(CLK_LOCAL_MEM_FENCE);                                                      \
    return value;                                                                      \
  }
SHUFFLE(int) SHUFFLE(uint) SHUFFLE(long) SHUFFLE(ulong) SHUFFLE(float) SHUFFLE(double)

float widened(bool is_bfloat16, ushort bits) {
  return is_bfloat16 ? as_float((uint)bits << 16) : vload_half(0, (const half*)&bits);
}

#if SUBGROUP == 8
typedef int8 Left;
#else
typedef short8 Left;
#endif
float8 matrix_mad(__local ulong* scratch, bool is_bfloat16, Left a, int8 b, float8 sums) {
  __local ushort* left = (__local ushort*)scratch + get_local_id(0) / SUBGROUP * 128;
  const int each = 16 / SUBGROUP;
  for (int own = 0; own < 8 * each; ++own)
    left[own / each * 16 + get_sub_group_local_id() * each + own % each] = ((ushort*)&a)[own];
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int k = 0; k < 16; ++k) {
    const float right = widened(is_bfloat16, ((ushort*)&b)[k]);
    for (int row = 0; row < 8; ++row) ((float*)&sums)[row] += widened(is_bfloat16, left[row * 16 + k]) * right;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return sums;
}
)";

size_t subgroup() { return std::strtoul(std::getenv("SUBGROUP"), nullptr, 10); }

cl_int answer(const void* bytes, size_t count, void* value, size_t* needed) {
  if (value != nullptr) std::memcpy(value, bytes, count);
  if (needed != nullptr) *needed = count;
  return CL_SUCCESS;
}

cl_int get_device_info(cl_device_id device, cl_device_info name, size_t size, void* value, size_t* needed) {
  constexpr std::string_view kExtensions =
      "cl_khr_fp64 cl_intel_subgroups cl_intel_required_subgroup_size cl_intel_subgroup_matrix_multiply_accumulate";
  if (name == CL_DEVICE_EXTENSIONS) return answer(kExtensions.begin(), kExtensions.size() + 1, value, needed);
  if (const std::array<size_t, 2> sizes = {subgroup(), 32}; name == kSubgroupSizes)
    return answer(sizes.data(), sizeof sizes, value, needed);
  const cl_int status = driver->clGetDeviceInfo(device, name, size, value, needed);
  if (value == nullptr) return status;
  if (name == CL_DEVICE_TYPE) *static_cast<cl_device_type*>(value) = CL_DEVICE_TYPE_GPU;
  if (name == CL_DEVICE_VENDOR_ID) *static_cast<cl_uint*>(value) = 0x8086;
  if (name == CL_DEVICE_LOCAL_MEM_SIZE) *static_cast<cl_ulong*>(value) -= kScratchBytes;
  return status;
}

cl_program create_program(cl_context context, cl_uint /*count*/, const char** strings, const size_t* /*lengths*/,
                          cl_int* status) {
  std::string source = strings[0];
  if (source.find("intel_sub_group") != std::string::npos) {
    const size_t body = source.find('{', source.find("__kernel")) + 1;
    source.insert(body, "__local ulong scratch[" + std::to_string(kScratchBytes / sizeof(cl_ulong)) + "];");
    source.insert(0, "#define SUBGROUP " + std::to_string(subgroup()) + std::string(kFunctions));
  }
  const char* whole = source.c_str();
  return driver->clCreateProgramWithSource(context, 1, &whole, nullptr, status);
}

}  // namespace

void intercept(cl_icd_dispatch& layer) {
  layer.clGetDeviceInfo = get_device_info;
  layer.clCreateProgramWithSource = create_program;
}
