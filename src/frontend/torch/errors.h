#pragma once

#include <c10/util/Exception.h>

#include "platform/error.h"
#include "platform/interrupt.h"

namespace tenun::bridge {

/// Throws what PyTorch turns into a KeyboardInterrupt.
[[noreturn]] void throw_keyboard_interrupt();

/// Runs `body`, and turns its errors into PyTorch's. `context` gives the words that go before a message.
template <typename Body, typename Context>
void with_torch_errors(const Body& body, const Context& context) {
  try {
    body();
  } catch (const IndexError& error) {
    C10_THROW_ERROR(IndexError, context() + error.what());
  } catch (const OutOfMemoryError& error) {
    C10_THROW_ERROR(OutOfMemoryError, context() + error.what());
  } catch (const Error& error) {
    C10_THROW_ERROR(Error, context() + error.what());
  } catch (const Interrupted&) {
    throw_keyboard_interrupt();
  }
}

template <typename Body>
void with_torch_errors(const Body& body) {
  with_torch_errors(body, [] { return std::string(); });
}

}  // namespace tenun::bridge
