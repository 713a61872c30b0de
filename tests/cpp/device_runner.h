#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "execute/backend.h"

namespace tenun::test {

/// A value's elements in row-major order.
using Elements = std::vector<Scalar>;

/// A variant of a device, as device_matrix.h names them, that stays open for all tests.
Backend& device(std::string_view name);

/// Puts the elements into a new buffer, laid out as the `input` node asks, after `margin` unused elements.
Stored upload(Backend& backend, const Node& input, const Elements& elements, int64_t margin = 0);
Elements download(Backend& backend, const ValueType& type, const Stored& stored);

/// Compiles and runs a graph that has no parameters. Inputs are given by slot.
std::vector<Elements> run_once(Backend& backend, const Graph& graph, const std::vector<Elements>& inputs);

/// Whether the device may take this number for zero, or give zero for it. XLA does so with subnormal numbers, and has
/// no switch against it. Drivers of Vulkan, OpenCL and Metal may, if they do it in a plain sum. No other device may.
bool may_flush(Backend& backend, Scalar number);

}  // namespace tenun::test
