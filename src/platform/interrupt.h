#pragma once

#include <exception>

namespace tenun {

/// Ends long work because the user has pressed Ctrl-C. It is no `Error`, so nothing that recovers from those stops it.
class Interrupted : public std::exception {
 public:
  const char* what() const noexcept override;
};

/// Whether Ctrl-C waits to be answered on this thread. It is cheap, and notices within a quarter of a second.
bool is_interrupted();
inline void throw_if_interrupted() {
  if (is_interrupted()) throw Interrupted();
}

/// A language's binding says how to tell. `test` is called with locks held, and leaves the signal to the language.
void set_interrupt_test(bool (*test)());

}  // namespace tenun
