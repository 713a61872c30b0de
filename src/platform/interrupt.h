#pragma once

#include <exception>
#include <functional>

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

/// While it lives, this thread is also interrupted once `test` says so, unless that is null. It is called with locks
/// held too.
class CancellationScope {
 public:
  explicit CancellationScope(const std::function<bool()>& test);
  ~CancellationScope();
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;

 private:
  const std::function<bool()>* outer_;
};

}  // namespace tenun
