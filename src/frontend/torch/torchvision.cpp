// torchvision's operators for detectors.

#include "frontend/torch/call.h"
#include "ops/arithmetic.h"
#include "ops/deformable_convolution.h"
#include "ops/movement.h"
#include "ops/region_alignment.h"
#include "ops/suppression.h"

namespace tenun::bridge {
namespace {

void nms(Call& call) {
  // Even boxes that are apart would hide each other.
  if (call.real(2) < 0) throw Unsupported();
  call.give(ops::suppress_overlaps(call.value(0), call.value(1), call.real(2)));
}

/// The arguments that `roi_align` and its gradient have in common.
struct Regions {
  explicit Regions(const Call& call)
      : options{call.integer(3), call.integer(4), call.real(2), call.integer(call.size() - 2),
                call.flag(call.size() - 1)} {
    const Tensor rows = call.value(1);
    if (rows.rank() != 2 || rows.dim(1) != 5) throw UsageError("the regions {} must have the shape [count, 5]", rows);
    images = ops::cast(ops::select(rows, 1, 0), DType::I64);
    boxes = ops::slice(rows, 1, 1, 4);
  }

  ops::RegionAlignment options;
  Tensor images;
  Tensor boxes;
};

void roi_align(Call& call) {
  const auto [options, images, boxes] = Regions(call);
  call.give(ops::align_regions(call.value(0), boxes, images, options));
}

void roi_align_backward(Call& call) {
  const auto [options, images, boxes] = Regions(call);
  const Shape input{call.integer(5), call.integer(6), call.integer(7), call.integer(8)};
  call.give(ops::align_regions_backward(call.value(0), input, boxes, images, options));
}

/// The arguments of `deform_conv2d`, which begin at `first`.
struct Deformable {
  Deformable(const Call& call, size_t first) {
    const auto pair = [&](size_t place) {
      return std::array{call.integer(first + place), call.integer(first + place + 1)};
    };
    const Tensor mask = call.flag(first + 13) ? call.value(first + 3) : Tensor();
    operands = {call.value(first), call.value(first + 1), call.value(first + 2), mask, call.value(first + 4)};
    options = {pair(5), pair(7), pair(9), call.integer(first + 11), call.integer(first + 12)};
    const at::Tensor& input = call.tensor(first);
    if (input.dim() == 4 && input.size(2) * input.size(3) == 0) throw Unsupported();
  }

  ops::DeformableOperands operands;
  ops::Deformation options;
};

void deform_conv2d(Call& call) {
  const auto [operands, options] = Deformable(call, 0);
  call.give(ops::deformable_convolution(operands, options));
}

void deform_conv2d_backward(Call& call) {
  const auto [operands, options] = Deformable(call, 1);
  const auto [input, weight, offsets, mask, bias] =
      ops::deformable_convolution_backward(call.value(0), operands, options);
  const Tensor unused = call.value(4);
  for (const Tensor& gradient :
       {input, weight, offsets, mask ? mask : ops::zeros(unused.dtype(), unused.shape()), bias})
    call.give(gradient);
}

const Operators kOperators = {
    {"torchvision::nms", nms},
    {"torchvision::roi_align", roi_align},
    {"torchvision::_roi_align_backward", roi_align_backward},
    {"torchvision::deform_conv2d", deform_conv2d},
    {"torchvision::_deform_conv2d_backward", deform_conv2d_backward},
};

}  // namespace
}  // namespace tenun::bridge
