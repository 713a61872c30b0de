#include "schedule/schedule.h"

#include "platform/text.h"
#include "schedule/product.h"
#include "schedule/stream.h"

namespace tenun {
namespace {

bool is_product(const Nest& nest) { return !nest.axes_with(Role::Column).empty(); }

}  // namespace

std::string to_text(const Schedule& schedule) {
  return text("tile {} unroll {} vector i{} x{}", schedule.tile, schedule.unroll, schedule.vector_axis, schedule.lanes);
}

Shape tile_sizes(const Schedule& schedule, const std::vector<int>& axes) {
  Shape sizes;
  for (const int axis : axes) sizes.push_back(schedule.tile[axis]);
  return sizes;
}

Schedule choose_schedule(const Nest& nest, const Target& target) {
  return is_product(nest) ? choose_product_schedule(nest, target) : choose_stream_schedule(nest, target);
}

kernel::Kernel apply_schedule(const Nest& nest, const Schedule& schedule, const Target& target) {
  return is_product(nest) ? write_product(nest, schedule, target) : write_stream(nest, schedule, target);
}

}  // namespace tenun
