#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

namespace tenun::opencl {

// clang-format off
#define TENUN_OPENCL_FUNCTIONS(X) \
  X(clGetPlatformIDs) X(clGetPlatformInfo) X(clGetDeviceIDs) X(clGetDeviceInfo) \
  X(clCreateContext) X(clReleaseContext) X(clCreateCommandQueue) X(clReleaseCommandQueue) X(clFlush) X(clFinish) \
  X(clGetEventInfo) X(clWaitForEvents) X(clReleaseEvent) \
  X(clCreateBuffer) X(clReleaseMemObject) X(clEnqueueReadBuffer) X(clEnqueueWriteBuffer) X(clEnqueueCopyBuffer) \
  X(clCreateProgramWithSource) X(clCreateProgramWithBinary) X(clBuildProgram) X(clGetProgramInfo) \
  X(clGetProgramBuildInfo) X(clReleaseProgram) \
  X(clCreateKernel) X(clReleaseKernel) X(clGetKernelWorkGroupInfo) \
  X(clSetKernelArg) X(clEnqueueNDRangeKernel)
// clang-format on

struct Api {
#define TENUN_MEMBER(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  TENUN_OPENCL_FUNCTIONS(TENUN_MEMBER)
#undef TENUN_MEMBER
};

/// Loads the library on first use. Throws DeviceError if there is none.
const Api& api();

/// What a user without a device is told.
inline constexpr std::string_view kRemedy =
#if defined(_WIN32)
    "Install your GPU's OpenCL driver, which comes with its vendor's graphics driver.";
#elif defined(__APPLE__)
    "A Mac needs no OpenCL, as it has `metal`.";
#else
    "Install your GPU's OpenCL driver: NVIDIA's comes with its graphics driver, Intel's is intel-opencl-icd, and AMD's "
    "comes with ROCm or as mesa-opencl-icd.";
#endif

/// Throws DeviceError unless `status` is success. `action` goes after "OpenCL could not".
void check(cl_int status, std::string_view action);

struct Release {
  void operator()(cl_context context) const { api().clReleaseContext(context); }
  void operator()(cl_command_queue queue) const { api().clReleaseCommandQueue(queue); }
  void operator()(cl_event event) const { api().clReleaseEvent(event); }
  void operator()(cl_mem memory) const { api().clReleaseMemObject(memory); }
  void operator()(cl_program program) const { api().clReleaseProgram(program); }
  void operator()(cl_kernel kernel) const { api().clReleaseKernel(kernel); }
};

/// One reference to an object, which the driver keeps for as long as work needs it.
template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release>;

/// The answer of a clGet...Info function whose leading arguments are given. Empty if it has none.
template <typename Query, typename... Arguments>
std::string query_text(Query query, Arguments... arguments) {
  size_t size = 0;
  if (query(arguments..., 0, nullptr, &size) != CL_SUCCESS) return {};
  std::string answer(size, '\0');
  if (query(arguments..., size, answer.data(), nullptr) != CL_SUCCESS) return {};
  answer.erase(answer.find_last_not_of(std::string_view(" \n\0", 3)) + 1);
  return answer.erase(0, answer.find_first_not_of(' '));
}

}  // namespace tenun::opencl
