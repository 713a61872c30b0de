#include "device/vulkan/heap.h"

#include <optional>

#include "graph/shape.h"
#include "platform/error.h"

namespace tenun::vulkan {
namespace {

/// A buffer of more than half of this gets a block to itself.
constexpr size_t kBlockBytes = size_t{64} << 20;
constexpr size_t kAlignment = 256;

size_t padded(size_t bytes) { return round_up(std::max<size_t>(bytes, 1), kAlignment); }

constexpr VkMemoryPropertyFlags kMapped = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;

bool shares_memory(const Hardware& hardware) {
  return hardware.type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU || hardware.type == VK_PHYSICAL_DEVICE_TYPE_CPU;
}

/// Drivers list the plainer and faster of two types first.
uint32_t memory_type(const Hardware& hardware, Block::Place place, uint32_t allowed) {
  const bool on_host = place == Block::Place::Host;
  const VkMemoryPropertyFlags needed = on_host ? kMapped : VkMemoryPropertyFlags{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT};
  std::optional<uint32_t> best;
  const auto merit = [&](uint32_t type) {
    const auto [flags, heap] = hardware.memory.memoryTypes[type];
    if (on_host) return std::pair((flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) != 0, false);
    return std::pair(heap == hardware.heap, shares_memory(hardware) && (flags & kMapped) == kMapped);
  };
  for (uint32_t type = 0; type < hardware.memory.memoryTypeCount; ++type) {
    const bool suits =
        (allowed >> type & 1) != 0 && (hardware.memory.memoryTypes[type].propertyFlags & needed) == needed;
    if (suits && (!best || merit(type) > merit(*best))) best = type;
  }
  if (!best) throw DeviceError("{} has no memory for buffers", hardware.info.description);
  return *best;
}

}  // namespace

std::unique_ptr<Block> Block::make(const std::shared_ptr<Queue>& queue, const Hardware& hardware, Place place,
                                   size_t bytes) {
  const auto has_room = [](VkResult result) {
    if (!is_out_of_memory(result)) check(result, "allocate memory");
    return !is_out_of_memory(result);
  };
  VkDevice device = queue->device();
  auto block = std::make_unique<Block>();
  block->queue = queue;
  block->bytes = bytes;
  VkBufferCreateInfo buffer{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                            .size = bytes,
                            .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  if (place == Place::Device) {
    buffer.usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  }
  // A call that fails leaves its result undefined.
  VkBuffer created = VK_NULL_HANDLE;
  if (!has_room(vk().CreateBuffer(device, &buffer, nullptr, &created))) return nullptr;
  block->buffer = created;
  VkMemoryRequirements needs;
  vk().GetBufferMemoryRequirements(device, block->buffer, &needs);
  const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo memory{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                    .pNext = place == Place::Device ? &flags : nullptr,
                                    .allocationSize = needs.size,
                                    .memoryTypeIndex = memory_type(hardware, place, needs.memoryTypeBits)};
  VkDeviceMemory allocated = VK_NULL_HANDLE;
  if (!has_room(vk().AllocateMemory(device, &memory, nullptr, &allocated))) return nullptr;
  block->memory = allocated;
  if (!has_room(vk().BindBufferMemory(device, block->buffer, block->memory, 0))) return nullptr;
  if (place == Place::Device) {
    const VkBufferDeviceAddressInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, .buffer = created};
    block->address = vk().GetBufferDeviceAddress(device, &info);
  }
  const VkMemoryPropertyFlags traits = hardware.memory.memoryTypes[memory.memoryTypeIndex].propertyFlags;
  if (place == Place::Host || (shares_memory(hardware) && (traits & kMapped) == kMapped)) {
    void* mapped = nullptr;
    const VkResult result = vk().MapMemory(device, block->memory, 0, VK_WHOLE_SIZE, 0, &mapped);
    // The device's own blocks can do without.
    if (result != VK_SUCCESS) return place == Place::Device || has_room(result) ? std::move(block) : nullptr;
    block->mapped = static_cast<std::byte*>(mapped);
    block->is_cached = (traits & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) != 0;
  }
  return block;
}

Block::~Block() { queue->retire(buffer, memory); }

class Heap::Range final : public Buffer {
 public:
  Range(std::shared_ptr<Heap> heap, Start first, size_t bytes)
      : Buffer(bytes), start(std::move(first)), heap_(std::move(heap)) {}
  ~Range() override { heap_->give_back(start, padded(capacity())); }

  const Start start;

 private:
  std::shared_ptr<Heap> heap_;
};

Location locate(BufferView view) {
  const auto [block, offset] = static_cast<const Heap::Range*>(view.buffer)->start;
  return {block, offset + view.offset};
}

std::unique_ptr<Buffer> Heap::allocate(size_t bytes) {
  if (std::unique_ptr<Buffer> buffer = take_gap(bytes)) return buffer;
  const size_t needed = padded(bytes);
  const auto make = [&](size_t size) { return Block::make(queue_, hardware_, Block::Place::Device, size); };
  // Blocks that were given up are freed first, and waited for if need be.
  queue_->is_done(0);
  std::unique_ptr<Block> block = make(needed > kBlockBytes / 2 ? needed : kBlockBytes);
  if (!block) {
    queue_->wait();
    block = make(needed);
  }
  if (!block) return nullptr;
  const Start start(block.get(), 0);
  const std::scoped_lock lock(mutex_);
  add_gap({start.first, needed}, block->bytes - needed);
  blocks_[start.first] = std::move(block);
  return std::make_unique<Range>(shared_from_this(), start, bytes);
}

std::unique_ptr<Buffer> Heap::take_gap(size_t bytes) {
  const size_t needed = padded(bytes);
  const std::scoped_lock lock(mutex_);
  const auto best = gaps_by_size_.lower_bound({needed, {}});
  if (best == gaps_by_size_.end()) return nullptr;
  const Start start = best->second;
  add_gap({start.first, start.second + needed}, remove_gap(gaps_.find(start)) - needed);
  return std::make_unique<Range>(shared_from_this(), start, bytes);
}

void Heap::give_back(Start start, size_t bytes) {
  auto& [block, offset] = start;
  const std::scoped_lock lock(mutex_);
  if (const auto after = gaps_.find({block, offset + bytes}); after != gaps_.end()) bytes += remove_gap(after);
  if (auto before = gaps_.lower_bound(start); before != gaps_.begin()) {
    --before;
    if (before->first.first == block && before->first.second + before->second == offset) {
      offset = before->first.second;
      bytes += remove_gap(before);
    }
  }
  if (bytes == block->bytes) {
    blocks_.erase(block);
  } else {
    add_gap(start, bytes);
  }
}

void Heap::add_gap(Start start, size_t bytes) {
  if (bytes == 0) return;
  gaps_.emplace(start, bytes);
  gaps_by_size_.emplace(bytes, start);
}

size_t Heap::remove_gap(Gaps::iterator gap) {
  const size_t bytes = gap->second;
  gaps_by_size_.erase({bytes, gap->first});
  gaps_.erase(gap);
  return bytes;
}

}  // namespace tenun::vulkan
