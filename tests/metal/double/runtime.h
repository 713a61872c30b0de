#pragma once

#include <cstdarg>
#include <functional>
#include <mutex>
#include <stdexcept>
#include <tuple>

#include "control.h"

/// The double's Objective-C runtime: objects, their references, and the table of methods.
namespace tenun::metal {

/// A broken rule, which ends the call that it is thrown in.
struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void require(bool holds, const char* rule) {
  if (!holds) throw Violation(rule);
}

/// What an object holds. It is destroyed with the last reference. Each kind names its class in `kClass`.
struct Instance {
  virtual ~Instance() = default;
  /// Throws Violation if it is too early for that.
  virtual void check_dealloc() const {}
};

/// It is never freed, so that a message to a dead object can be reported.
struct OpaqueObject {
  std::string_view class_name;
  std::unique_ptr<Instance> instance;
  int callers_references = 0;
  int own_references = 0;  ///< Those of pools and other objects, which the caller cannot release.
};

/// A reference that the double itself holds.
using Reference = std::shared_ptr<OpaqueObject>;
Reference hold(Id object);

Id make_object(std::string_view class_name, std::unique_ptr<Instance> instance);
/// A new object, which the caller owns.
template <typename T>
Id owned(T instance) {
  return make_object(T::kClass, std::make_unique<T>(std::move(instance)));
}
/// Turns the caller's reference into one of the innermost pool.
Id autoreleased(Id object);
/// Turns it into one of the double's own.
Reference adopted(Id object);

template <typename T>
T& as(Id object) {
  require(object != nullptr && object->instance, "an argument is nil or has been deallocated");
  auto* instance = dynamic_cast<T*>(object->instance.get());
  if (instance == nullptr) throw Violation("an argument is no " + std::string(T::kClass));
  return *instance;
}

struct String : Instance {
  static constexpr std::string_view kClass = "NSString";
  std::string characters;
};

struct Array : Instance {
  static constexpr std::string_view kClass = "NSArray";
  std::vector<Reference> members;
};

/// Both are autoreleased.
Id new_string(std::string characters);
Id new_error(std::string description);

/// It is held during every call, except while a kernel is compiled.
std::recursive_mutex& global_lock();

struct Method {
  std::string types;
  int64_t since_macos = 0;
  std::function<uint64_t(Id, std::va_list*)> call;
};

/// Class methods have "+" before the name of the class, and NSObject's serve every class.
void add_method(std::string_view class_name, std::string_view selector, Method method);

/// Takes a function of the receiver and the arguments, whose types are the method's.
template <typename Result, typename... Arguments>
void define(std::string_view class_name, std::string_view selector, Result (*body)(Id, Arguments...),
            int64_t since_macos = 0) {
  const auto call = [body](Id self, [[maybe_unused]] std::va_list* list) -> uint64_t {
    // A bool fills only the low byte of its register.
    [[maybe_unused]] const auto next = [&]<typename T>(std::type_identity<T>) {
      if constexpr (std::is_same_v<T, bool>) {
        return (va_arg(*list, int) & 0xff) != 0;
      } else {
        return va_arg(*list, T);
      }
    };
    const std::tuple<Id, Arguments...> arguments{self, next(std::type_identity<Arguments>())...};
    if constexpr (std::is_void_v<Result>) {
      std::apply(body, arguments);
      return 0;
    } else if constexpr (std::is_pointer_v<Result>) {
      return reinterpret_cast<uint64_t>(std::apply(body, arguments));
    } else {
      return std::apply(body, arguments);
    }
  };
  add_method(class_name, selector, {encoding(static_cast<Result (*)(Arguments...)>(nullptr)), since_macos, call});
}

void define_foundation();
void define_devices();
void define_pipelines();
void define_commands();

}  // namespace tenun::metal
