#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "control.h"

namespace tenun::cuda {

/// Ends a call with this result.
struct Refusal {
  Result result;
};

/// Unless the condition holds, the caller has broken the rule.
void require(bool condition, std::string_view rule, Result result = kInvalidValue);

/// Anything that has a handle or an address. Its number is never used again.
using Id = uintptr_t;
struct Object {
  virtual ~Object() = default;
};

struct Work {
  std::vector<Id> uses;  ///< What must exist until it is done.
  std::function<void()> run;
};

struct Stream : Object {
  std::deque<Work> pending;
  size_t done = 0;

  size_t submitted() const { return done + pending.size(); }
  /// Does the first `count` pieces of work that were ever submitted.
  void finish(size_t count);
};

/// The one GPU and its primary context.
struct State {
  std::mutex mutex;
  bool initialized = false;
  int retained = 0;
  Result sticky = Result::Success;
  Id last_id = 0;
  std::map<Id, std::shared_ptr<Object>> objects;
  std::vector<std::shared_ptr<Stream>> streams;  ///< Destroyed ones too, whose work goes on.
  size_t allocated_bytes = 0;
};
State& state();

enum class Needs : uint8_t { Nothing, Initialization, Context };
/// Runs the body of an exported function.
Result call(const char* symbol, Needs needs, const std::function<void()>& body);

Id add(std::shared_ptr<Object> object);
/// It breaks a rule if pending work uses the object.
void remove(Id id);

template <typename Handle>
void create(Handle* handle, std::shared_ptr<Object> object) {
  *handle = reinterpret_cast<Handle>(add(std::move(object)));  // NOLINT(performance-no-int-to-ptr)
}

inline Id id_of(const void* handle) { return reinterpret_cast<Id>(handle); }

template <typename Kind>
std::shared_ptr<Kind> find(Id id) {
  const auto found = state().objects.find(id);
  auto object = found == state().objects.end() ? nullptr : std::dynamic_pointer_cast<Kind>(found->second);
  require(object != nullptr, "a handle or an address must be alive and of the right kind", kInvalidHandle);
  return object;
}

template <typename Kind>
std::shared_ptr<Kind> find(const void* handle) {
  return find<Kind>(id_of(handle));
}

template <typename Kind>
void destroy(const void* handle) {
  find<Kind>(handle);
  remove(id_of(handle));
}

/// An address is its allocation's number, followed by an offset of this many bits.
inline constexpr int kOffsetBits = 40;

struct Allocation : Object {
  std::vector<std::byte> bytes;

  /// Null unless the range lies within.
  std::byte* locate(Address address, size_t count) {
    const size_t offset = address & ((Address{1} << kOffsetBits) - 1);
    return count <= bytes.size() && offset <= bytes.size() - count ? bytes.data() + offset : nullptr;
  }
};

}  // namespace tenun::cuda
