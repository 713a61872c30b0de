#include "frontend/torch/errors.h"

#include <ATen/core/dispatch/Dispatcher.h>

namespace tenun::bridge {

/// PyTorch carries an exception of Python's through its own frames only if that comes from a kernel written in Python.
void throw_keyboard_interrupt() {
  torch::jit::Stack stack;
  c10::Dispatcher::singleton().findSchemaOrThrow("tenun::_interrupt", "").callBoxed(stack);
  throw Interrupted();
}

}  // namespace tenun::bridge
