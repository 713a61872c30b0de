#pragma once

#include <vector>

#include "device/device.h"
#include "platform/text.h"

namespace tenun::test {

/// A kernel that a test built itself, ready to launch.
inline std::unique_ptr<Program> load_kernel(Device& device, const kernel::Kernel& kernel) {
  static int count = 0;
  const std::string name = text("built_by_a_test_{}", count++);
  kernel::verify(kernel);
  return device.load(kernel, name, device.compile(kernel, name));
}

/// Does not wait, and drops the program and its sequence while they may be under way.
inline void launch_once(Device& device, const kernel::Kernel& kernel, const std::vector<BufferView>& arguments) {
  const std::unique_ptr<Program> program = load_kernel(device, kernel);
  device.record(std::array<const Program*, 1>{program.get()})->launch(arguments);
}

template <typename T>
std::shared_ptr<Buffer> buffer_of(Device& device, const std::vector<T>& elements) {
  std::shared_ptr<Buffer> buffer = device.memory().allocate(elements.size() * sizeof(T));
  device.memory().upload({buffer.get()}, std::as_bytes(std::span(elements)));
  return buffer;
}

template <typename T>
std::vector<T> elements_of(Device& device, Buffer& buffer) {
  std::vector<T> elements(buffer.bytes() / sizeof(T));
  device.memory().download(std::as_writable_bytes(std::span(elements)), {&buffer});
  return elements;
}

}  // namespace tenun::test
