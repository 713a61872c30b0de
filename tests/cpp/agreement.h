#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "execute/backend.h"

namespace tenun::test {

/// Runs a graph on `backend` and on the reference device, and describes the first fault of the former: an exception,
/// an element out of its `Bounds`, an overwritten input, or a later run that goes wrong or spoils an earlier result.
/// Each input's data depends only on its slot and type, so the graph's text reproduces a fault. Integer parameters lie
/// in 0 to kLargestInput.
std::optional<std::string> find_fault(Backend& backend, const Graph& graph);

/// The graph without dead nodes, and with its slots numbered in order.
Graph tidy(const Graph& graph);

/// A graph with as few nodes as can be found on which `backend` still has a fault.
Graph shrink(Backend& backend, Graph graph);

/// Fails the current test unless `backend` runs the graph with this text as the reference does.
void expect_agreement(Backend& backend, std::string_view source);

}  // namespace tenun::test
