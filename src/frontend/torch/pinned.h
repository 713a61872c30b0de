#pragma once

#include <ATen/core/CachingHostAllocator.h>

namespace tenun::bridge {

/// An upload copies its source at once, so pinned memory is ordinary memory. It is only remembered as pinned, since
/// PyTorch checks that it gets what it asked for.
at::HostAllocator& pinned_allocator();
bool is_pinned(const void* data);

}  // namespace tenun::bridge
