// Softmax.

#include "ops/softmax.h"

#include "frontend/torch/call.h"
#include "ops/arithmetic.h"

namespace tenun::bridge {
namespace {

template <auto kFunction>
void softmax(Call& call) {
  const bool half_to_float = call.flag(2);
  if (half_to_float) throw Unsupported();
  call.give(kFunction(call.value(0), call.integer(1)));
}

template <auto kFunction>
void softmax_backward(Call& call) {
  if (call[3].toScalarType() != call.tensor(0).scalar_type()) throw Unsupported();
  call.give(kFunction(call.value(0), call.value(1), call.integer(2)));
}

void safe_softmax(Call& call) {
  const Tensor input = call.value(0);
  call.give(ops::safe_softmax(ops::cast(input, call.dtype_or(2, input.dtype())), call.integer(1)));
}

const Operators kOperators = {
    {"_softmax", softmax<ops::softmax>},
    {"_log_softmax", softmax<ops::log_softmax>},
    {"_softmax_backward_data", softmax_backward<ops::softmax_backward>},
    {"_log_softmax_backward_data", softmax_backward<ops::log_softmax_backward>},
    {"_safe_softmax", safe_softmax},
};

}  // namespace
}  // namespace tenun::bridge
