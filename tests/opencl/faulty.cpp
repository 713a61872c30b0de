// A layer that makes the driver below it go wrong in the way that FAULT names. The driver's devices also claim to be
// hardware GPUs.

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string>
#include <string_view>

#include "layer.h"

namespace {

bool has_fault(std::string_view name) {
  const char* fault = std::getenv("FAULT");
  return fault != nullptr && fault == name;
}

cl_int get_device_info(cl_device_id device, cl_device_info name, size_t size, void* value, size_t* needed) {
  if (has_fault("crashes-when-listed")) std::raise(SIGKILL);
  const cl_int status = driver->clGetDeviceInfo(device, name, size, value, needed);
  if (name == CL_DEVICE_TYPE && value != nullptr) *static_cast<cl_device_type*>(value) = CL_DEVICE_TYPE_GPU;
  return status;
}

cl_program create_program(cl_context context, cl_uint /*count*/, const char** strings, const size_t* /*lengths*/,
                          cl_int* status) {
  std::string source = strings[0];
  if (const size_t root = source.find("sqrt("); root != std::string::npos) {
    if (has_fault("miscompiles")) source.replace(root, 4, "cbrt");
    if (has_fault("crashes")) std::abort();
    while (has_fault("hangs")) pause();
  }
  const char* spoilt = source.c_str();
  return driver->clCreateProgramWithSource(context, 1, &spoilt, nullptr, status);
}

cl_int get_event_info(cl_event event, cl_event_info name, size_t size, void* value, size_t* needed) {
  const cl_int status = driver->clGetEventInfo(event, name, size, value, needed);
  cl_command_type type = 0;
  driver->clGetEventInfo(event, CL_EVENT_COMMAND_TYPE, sizeof type, &type, nullptr);
  auto* state = static_cast<cl_int*>(value);
  if (has_fault("loses-work") && type == CL_COMMAND_NDRANGE_KERNEL && *state == CL_COMPLETE)
    *state = CL_OUT_OF_RESOURCES;
  return status;
}

/// Finds out that a buffer of more than a megabyte does not fit only when it is first used.
cl_int write_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size, const void* from,
                    cl_uint waits, const cl_event* events, cl_event* event) {
  size_t bytes = 0;
  driver->clGetMemObjectInfo(buffer, CL_MEM_SIZE, sizeof bytes, &bytes, nullptr);
  if (has_fault("overcommits") && bytes > 1 << 20) return CL_MEM_OBJECT_ALLOCATION_FAILURE;
  return driver->clEnqueueWriteBuffer(queue, buffer, blocks, offset, size, from, waits, events, event);
}

}  // namespace

void intercept(cl_icd_dispatch& layer) {
  layer.clGetDeviceInfo = get_device_info;
  layer.clCreateProgramWithSource = create_program;
  layer.clGetEventInfo = get_event_info;
  layer.clEnqueueWriteBuffer = write_buffer;
}
