#include "device/vulkan/staging.h"

#include <algorithm>
#include <utility>

#include "graph/shape.h"
#include "platform/error.h"
#include "platform/thread_pool.h"

namespace tenun::vulkan {
namespace {

constexpr size_t kTrayBytes = size_t{8} << 20;
constexpr size_t kMaxTrays = 32;

}  // namespace

void Staging::change_tray() {
  // The device empties the full tray while the host fills the next.
  queue_->submit();
  if (trays_.empty() || (trays_.size() < kMaxTrays && !queue_->is_done(trays_.front().last_use))) {
    if (auto block = Block::make(queue_, hardware_, Block::Place::Host, kTrayBytes)) {
      return trays_.push_back({std::move(block)});
    }
  }
  if (trays_.empty()) throw OutOfMemoryError("out of memory: cannot allocate {} bytes for transfers", kTrayBytes);
  queue_->wait(trays_.front().last_use);
  trays_.push_back({std::move(trays_.front().block)});
  trays_.pop_front();
}

Location Staging::reserve(size_t bytes) {
  if (trays_.empty() || trays_.back().used + bytes > kTrayBytes) change_tray();
  Tray& tray = trays_.back();
  return {tray.block.get(), std::exchange(tray.used, round_up(tray.used + bytes, 64))};
}

void Staging::upload(Location to, std::span<const std::byte> from) {
  if (to.block->mapped != nullptr && queue_->is_done(queue_->latest()))
    return parallel_copy(from, to.block->mapped + to.offset);
  for (size_t done = 0; done < from.size(); done += kTrayBytes) {
    const size_t bytes = std::min(kTrayBytes, from.size() - done);
    const auto [block, offset] = reserve(bytes);
    parallel_copy(from.subspan(done, bytes), block->mapped + offset);
    queue_->copy(to.block->buffer, block->buffer, {offset, to.offset + done, bytes});
    trays_.back().last_use = queue_->latest();
  }
}

void Staging::download(std::span<std::byte> to, Location from) {
  if (from.block->is_cached) {
    queue_->wait();
    return parallel_copy({from.block->mapped + from.offset, to.size()}, to.data());
  }
  for (size_t done = 0; done < to.size(); done += kTrayBytes) {
    const size_t bytes = std::min(kTrayBytes, to.size() - done);
    const auto [block, offset] = reserve(bytes);
    queue_->copy(block->buffer, from.block->buffer, {from.offset + done, offset, bytes});
    queue_->wait();
    std::copy_n(block->mapped + offset, bytes, to.data() + done);
    trays_.back().used = 0;
  }
}

}  // namespace tenun::vulkan
