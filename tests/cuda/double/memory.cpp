// The calls that allocate and copy.

#include <algorithm>
#include <cstring>

#include "state.h"

namespace tenun::cuda {
namespace {

struct Pinned : Object {
  std::vector<std::byte> bytes;
};

/// The pinned allocation in which a range begins, or 0 if it is pageable.
Id find_pinned(const void* memory, size_t bytes) {
  for (const auto& [id, object] : state().objects) {
    const auto* pinned = dynamic_cast<const Pinned*>(object.get());
    if (pinned == nullptr) continue;
    const size_t offset = id_of(memory) - id_of(pinned->bytes.data());
    if (offset >= pinned->bytes.size()) continue;
    require(bytes <= pinned->bytes.size() - offset, "a copy must lie within its pinned allocation");
    return id;
  }
  return 0;
}

std::byte* find_range(Address address, size_t bytes) {
  std::byte* found = find<Allocation>(address >> kOffsetBits)->locate(address, bytes);
  require(found != nullptr, "a copy must lie within its allocation");
  return found;
}

}  // namespace

Result cuMemAlloc_v2(Address* address, size_t bytes) {
  return call(__func__, Needs::Context, [&] {
    require(bytes > 0, "an allocation must not be empty");
    const size_t room = control().memory_bytes - control().foreign_bytes - state().allocated_bytes;
    if (bytes > room) throw Refusal{Result::OutOfMemory};
    const auto allocation = std::make_shared<Allocation>();
    allocation->bytes.assign(bytes, std::byte{0xff});
    state().allocated_bytes += bytes;
    *address = add(allocation) << kOffsetBits;
  });
}

Result cuMemFree_v2(Address address) {
  return call(__func__, Needs::Context, [&] {
    const Id id = address >> kOffsetBits;
    const size_t bytes = find<Allocation>(id)->bytes.size();
    require(id << kOffsetBits == address, "the address must be that of an allocation");
    remove(id);
    state().allocated_bytes -= bytes;
  });
}

Result cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
  return call(__func__, Needs::Context, [&] {
    require(flags < 8, "the flags must be known");
    const auto pinned = std::make_shared<Pinned>();
    pinned->bytes.resize(bytes);
    *memory = pinned->bytes.data();
    add(pinned);
  });
}

Result cuMemFreeHost(void* memory) {
  return call(__func__, Needs::Context, [&] {
    const Id id = find_pinned(memory, 0);
    require(find<Pinned>(id)->bytes.data() == memory, "the address must be that of an allocation");
    remove(id);
  });
}

Result cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t bytes, StreamHandle stream) {
  return call(__func__, Needs::Context, [&] {
    const auto queue = find<Stream>(stream);
    const Id pinned = find_pinned(from, bytes);
    const auto* source = static_cast<const std::byte*>(from);
    queue->pending.push_back(
        {{to >> kOffsetBits, pinned}, [=, target = find_range(to, bytes), was = std::vector(source, source + bytes)] {
           require(std::memcmp(was.data(), source, bytes) == 0,
                   "pinned memory must not change while a copy of it is pending");
           std::memcpy(target, source, bytes);
         }});
    if (pinned == 0) queue->finish(queue->submitted());
  });
}

Result cuMemcpyDtoHAsync_v2(void* to, Address from, size_t bytes, StreamHandle stream) {
  return call(__func__, Needs::Context, [&] {
    const std::byte* source = find_range(from, bytes);
    find<Stream>(stream)->pending.push_back(
        {{from >> kOffsetBits, find_pinned(to, bytes)}, [=] { std::memcpy(to, source, bytes); }});
  });
}

Result cuMemcpyDtoDAsync_v2(Address to, Address from, size_t bytes, StreamHandle stream) {
  return call(__func__, Needs::Context, [&] {
    std::byte* target = find_range(to, bytes);
    const std::byte* source = find_range(from, bytes);
    require(std::max(to, from) - std::min(to, from) >= bytes, "the ranges of a copy must not overlap");
    find<Stream>(stream)->pending.push_back(
        {{to >> kOffsetBits, from >> kOffsetBits}, [=] { std::memcpy(target, source, bytes); }});
  });
}

}  // namespace tenun::cuda
