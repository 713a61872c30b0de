#include "schedule/nest/lower_routine.h"

#include <algorithm>
#include <bit>

#include "graph/routines.h"

namespace tenun {
namespace {

using namespace routine;

Shape axis_extents(const Graph& graph, const std::array<NodeId, kSlots>& arguments) {
  const auto has = [&](int slot) { return arguments[slot] != kAbsent; };
  const auto shape = [&](int slot) { return graph[arguments[slot]].shape(); };
  const Shape first = shape(has(kMatrix) ? kMatrix : kSides);
  const Size columns = has(kMatrix) ? first[1] : Size(1);
  const Size sides = has(kSides) ? shape(kSides)[1] : Size(1);
  const Size steps = has(kVector) ? shape(kVector)[0] : std::min(first[0], columns);
  return {first[2], first[0], columns, sides, steps};
}

/// A bound for the size of scratch memory, which holds wherever the plan is used.
int64_t limit_of(Size extent) {
  if (!extent.is_symbolic()) return extent;
  const auto limit = static_cast<int64_t>(std::bit_ceil<uint64_t>(extent.present()));
  guard(extent <= limit);
  return limit;
}

Position position_in(int slot, const Position& axes) {
  if (slot >= kInfo) return {axes[kBatchAxis]};
  if (slot >= kVector) return {axes[kStepAxis], 0, axes[kBatchAxis]};
  return {axes[kRowAxis], axes[slot >= kSides ? kSideAxis : kColumnAxis], axes[kBatchAxis]};
}

}  // namespace

void lower_routine(const Graph& graph, const std::vector<NodeId>& members, const NodeAccess& access, Nest& nest) {
  const auto& composite = graph[members[0]].get<Composite>();
  const std::array<NodeId, kSlots> arguments = arguments_of(graph[members[0]]);
  Routine result{composite.function, {composite.options.begin() + 1, composite.options.end()}, {}, {}, {}};

  const Shape extents = axis_extents(graph, arguments);
  for (int axis = 0; axis < kRoutineAxes; ++axis) {
    nest.axes.push_back({extents[axis], axis == kBatchAxis ? Role::Parallel : Role::Matrix});
    result.limits.push_back(axis == kBatchAxis ? 0 : limit_of(extents[axis]));
  }
  const Position axes = variables(extents);
  for (int slot = 0; slot < kSlots; ++slot)
    result.arguments.push_back(arguments[slot] == kAbsent ? kNoTerm
                                                          : access.read(arguments[slot], position_in(slot, axes)));
  for (const NodeId member : members) {
    const int slot = graph[member].get<Composite>().result;
    result.results.push_back(slot);
    access.store(member, position_in(slot, axes), nest.add({.dtype = graph[member].dtype()}));
  }
  nest.routine = std::move(result);
}

}  // namespace tenun
