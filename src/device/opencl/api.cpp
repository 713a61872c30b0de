#include "device/opencl/api.h"

#include "platform/error.h"
#include "platform/library.h"

namespace tenun::opencl {
namespace {

Api load() {
  const Library library(
      {"libOpenCL.so.1", "libOpenCL.so", "OpenCL.dll", "/System/Library/Frameworks/OpenCL.framework/OpenCL"},
      std::string(kRemedy));
  Api functions;
#define TENUN_FIND(name) library.find(functions.name, #name);
  TENUN_OPENCL_FUNCTIONS(TENUN_FIND)
#undef TENUN_FIND
  return functions;
}

/// The errors that a correct program can meet.
std::string_view meaning(cl_int status) {
  switch (status) {
    case CL_DEVICE_NOT_AVAILABLE: return ", the device is not available";
    case CL_MEM_OBJECT_ALLOCATION_FAILURE: return ", the device is out of memory";
    case CL_OUT_OF_RESOURCES: return ", the device is out of resources or has been reset";
    case CL_OUT_OF_HOST_MEMORY: return ", the host is out of memory";
    case CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST: return ", earlier work has failed";
    case CL_INVALID_WORK_GROUP_SIZE: return ", the device cannot run this kernel in work-groups of its size";
    default: return "";
  }
}

}  // namespace

const Api& api() {
  static const Api functions = load();
  return functions;
}

void check(cl_int status, std::string_view action) {
  if (status != CL_SUCCESS) throw DeviceError("OpenCL could not {}: error {}{}", action, status, meaning(status));
}

}  // namespace tenun::opencl
