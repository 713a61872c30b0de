// The rules that all calls share, and the calls on devices, contexts, streams and events.

#include "state.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace tenun::cuda {
namespace {

thread_local size_t depth = 0;
thread_local const char* current_symbol = "";

ContextHandle primary_context() { return reinterpret_cast<ContextHandle>(&state()); }

struct Event : Object {
  std::shared_ptr<Stream> stream;
  size_t position = 0;
};

Result describe_error(Result result, const char** name, const char** meaning) {
  struct Known {
    Result result;
    const char* name;
    const char* meaning;
  };
  constexpr Known kKnown[] = {{kInvalidValue, "CUDA_ERROR_INVALID_VALUE", "a value is wrong"},
                              {Result::OutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
                              {kNoDevice, "CUDA_ERROR_NO_DEVICE", "there is no GPU"},
                              {kInvalidPtx, "CUDA_ERROR_INVALID_PTX", "the PTX is wrong"},
                              {kIllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS", "a kernel faulted"}};
  const Known* known = std::ranges::find(kKnown, result, &Known::result);
  const bool found = known != std::end(kKnown);
  if (name != nullptr) *name = found ? known->name : nullptr;
  if (meaning != nullptr) *meaning = found ? known->meaning : nullptr;
  return found ? Result::Success : kInvalidValue;
}

int attribute_value(Attribute attribute) {
  switch (attribute) {
    case Attribute::MostBlockThreads: return 1024;
    case Attribute::MostGridWidth: return control().grid_width;
    case Attribute::MostGridHeight: return control().grid_height;
    case Attribute::MostBlockSharedBytes: return 48 << 10;
    case Attribute::Multiprocessors: return control().multiprocessors;
    case Attribute::Kilohertz: return 1'590'000;
    case Attribute::MemoryKilohertz: return 5'001'000;
    case Attribute::MemoryBusBits: return 256;
    case Attribute::Level2Bytes: return 4 << 20;
    case Attribute::MostMultiprocessorThreads: return 2048;
    case Attribute::CapabilityMajor: return control().capability / 10;
    case Attribute::CapabilityMinor: return control().capability % 10;
  }
  throw Refusal{kInvalidValue};
}

Result on_device(const char* symbol, int device, const std::function<void()>& body) {
  return call(symbol, Needs::Initialization, [&] {
    require(device == 0, "the device must exist");
    body();
  });
}

}  // namespace

// Neither is ever destroyed, since the destructors of other statics call the driver.
Control& control() {
  static auto* one = new Control;
  return *one;
}
State& state() {
  static auto* one = new State;
  return *one;
}

size_t live_objects() { return state().objects.size() + state().retained; }
size_t context_depth() { return depth; }

void require(bool condition, std::string_view rule, Result result) {
  if (condition) return;
  control().violations.push_back(current_symbol + (": " + std::string(rule)));
  if (control().collects_violations) throw Refusal{result};
  std::fprintf(stderr, "a rule of CUDA is broken by %s\n", control().violations.back().c_str());
  std::abort();
}

Result call(const char* symbol, Needs needs, const std::function<void()>& body) {
  const std::lock_guard lock(state().mutex);
  current_symbol = symbol;
  ++control().calls[symbol];
  try {
    require(needs == Needs::Nothing || state().initialized, "cuInit must come first", kNotInitialized);
    require(needs != Needs::Context || (depth > 0 && state().retained > 0), "a context must be current",
            kInvalidContext);
    if (const auto failure = control().failures.extract(symbol)) return failure.mapped();
    if (needs == Needs::Context && state().sticky != Result::Success) return state().sticky;
    body();
    return needs == Needs::Context ? state().sticky : Result::Success;
  } catch (const Refusal& refusal) {
    return refusal.result;
  }
}

Id add(std::shared_ptr<Object> object) {
  state().objects[++state().last_id] = std::move(object);
  return state().last_id;
}

void remove(Id id) {
  for (const auto& stream : state().streams) {
    for (const Work& work : stream->pending) {
      require(std::ranges::count(work.uses, id) == 0, "what pending work uses must not be freed");
    }
  }
  state().objects.erase(id);
}

void Stream::finish(size_t count) {
  if (done < count) ++control().waits;
  while (done < count) {
    const Work work = std::move(pending.front());
    pending.pop_front();
    ++done;
    if (state().sticky == Result::Success) work.run();
  }
}

Result cuInit(unsigned flags) {
  return call(__func__, Needs::Nothing, [&] {
    require(flags == 0, "the flags must be 0");
    state().initialized = true;
  });
}

Result cuGetErrorName(Result result, const char** name) { return describe_error(result, name, nullptr); }
Result cuGetErrorString(Result result, const char** text) { return describe_error(result, nullptr, text); }

Result cuDriverGetVersion(int* version) {
  return call(__func__, Needs::Nothing, [&] { *version = 13000; });
}

Result cuDeviceGetCount(int* count) {
  return call(__func__, Needs::Initialization, [&] { *count = 1; });
}

Result cuDeviceGet(int* device, int ordinal) {
  return on_device(__func__, ordinal, [&] { *device = ordinal; });
}

Result cuDeviceGetName(char* name, int room, int device) {
  return on_device(__func__, device, [&] { std::snprintf(name, room, "Test double"); });
}

Result cuDeviceTotalMem_v2(size_t* bytes, int device) {
  return on_device(__func__, device, [&] { *bytes = control().memory_bytes; });
}

Result cuDeviceGetAttribute(int* value, Attribute attribute, int device) {
  return on_device(__func__, device, [&] { *value = attribute_value(attribute); });
}

Result cuDevicePrimaryCtxRetain(ContextHandle* context, int device) {
  return on_device(__func__, device, [&] {
    ++state().retained;
    *context = primary_context();
  });
}

Result cuDevicePrimaryCtxRelease_v2(int device) {
  return on_device(__func__, device, [&] {
    require(state().retained > 0, "the context must have been retained", kInvalidContext);
    if (--state().retained > 0) return;
    // After a fault nothing can be freed. Otherwise, what is left would leak from a context that is shared.
    const bool leaks = state().sticky == Result::Success && !state().objects.empty();
    state().objects.clear();
    state().streams.clear();
    state().allocated_bytes = 0;
    state().sticky = Result::Success;
    require(!leaks, "all that was made in the context must be destroyed first");
  });
}

Result cuCtxPushCurrent_v2(ContextHandle context) {
  return call(__func__, Needs::Initialization, [&] {
    require(context == primary_context() && state().retained > 0, "the context must exist", kInvalidContext);
    ++depth;
  });
}

Result cuCtxPopCurrent_v2(ContextHandle* context) {
  return call(__func__, Needs::Initialization, [&] {
    require(depth > 0, "a context must be current", kInvalidContext);
    --depth;
    *context = primary_context();
  });
}

Result cuStreamCreate(StreamHandle* stream, unsigned flags) {
  return call(__func__, Needs::Context, [&] {
    require(flags <= kStreamNonBlocking, "the flags must be known");
    create(stream, state().streams.emplace_back(std::make_shared<Stream>()));
  });
}

Result cuStreamSynchronize(StreamHandle stream) {
  return call(__func__, Needs::Context, [&] { find<Stream>(stream)->finish(find<Stream>(stream)->submitted()); });
}

Result cuStreamDestroy_v2(StreamHandle stream) {
  return call(__func__, Needs::Context, [&] { destroy<Stream>(stream); });
}

Result cuEventCreate(EventHandle* event, unsigned flags) {
  return call(__func__, Needs::Context, [&] {
    require(flags < 8, "the flags must be known");
    create(event, std::make_shared<Event>());
  });
}

Result cuEventRecord(EventHandle event, StreamHandle stream) {
  return call(__func__, Needs::Context, [&] {
    find<Event>(event)->stream = find<Stream>(stream);
    find<Event>(event)->position = find<Stream>(stream)->submitted();
  });
}

Result cuEventSynchronize(EventHandle event) {
  return call(__func__, Needs::Context, [&] {
    if (const auto found = find<Event>(event); found->stream) found->stream->finish(found->position);
  });
}

Result cuEventDestroy_v2(EventHandle event) {
  return call(__func__, Needs::Context, [&] { destroy<Event>(event); });
}

}  // namespace tenun::cuda
