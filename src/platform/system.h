#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tenun {

/// The variable's value, unless it is unset or empty.
std::optional<std::string> environment_variable(const char* name);

/// Writes one line to the standard error stream.
void warn(std::string_view message);

size_t physical_memory();

/// Memory aligned for any vector, on huge pages when it is large. Null when there is none to be had.
void* allocate_memory(size_t bytes);
void free_memory(void* memory, size_t bytes);

/// False if the system has none of the device files through which drivers reach a GPU. It loads no driver.
bool may_have_gpu();

/// Registers functions to run before a fork, and after it in the parent and in the child.
void at_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

/// A number that is higher in a forked child than in the parent that last asked for it.
int fork_count();

}  // namespace tenun
