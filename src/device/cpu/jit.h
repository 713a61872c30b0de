#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace tenun {

/// Links object files into this process, with LLVM's ORC.
class Jit {
 public:
  /// An object's entry point. Destroying it unloads the object.
  class Code {
   public:
    explicit Code(uintptr_t address) : address_(address) {}
    virtual ~Code() = default;

    template <typename Function>
    Function* address() const {
      return reinterpret_cast<Function*>(address_);  // NOLINT(performance-no-int-to-ptr)
    }

   private:
    uintptr_t address_;
  };

  Jit();
  ~Jit();

  std::unique_ptr<Code> load(const std::string& entry, std::string_view object);

 private:
  struct Session;
  std::unique_ptr<Session> session_;
};

}  // namespace tenun
