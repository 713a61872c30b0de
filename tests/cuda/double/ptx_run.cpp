#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "ptx.h"

namespace tenun::test::ptx {
namespace {

constexpr size_t kWarp = 32;
constexpr size_t kSide = 16;
/// Which thread holds which elements of a fragment is the hardware's secret. Here, each has eight in a row in memory.
constexpr size_t kHeld = kSide * kSide / kWarp;

struct Thread {
  std::vector<uint64_t> registers;
  std::vector<std::byte> local;
  const Instruction* at = nullptr;
};
using Warp = std::span<Thread>;

void require(bool condition, const Instruction& instruction, const char* problem) {
  if (!condition) throw std::runtime_error(instruction.text + ": " + problem);
}

float widen(uint16_t half, bool brain) {
  if (brain) return std::bit_cast<float>(uint32_t{half} << 16);
  const int exponent = half >> 10 & 31;
  const int fraction = half & 1023;
  float size = std::ldexp(static_cast<float>(exponent == 0 ? 2 * fraction : 1024 + fraction), exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return (half & 0x8000) != 0 ? -size : size;
}

class Block {
 public:
  Block(const Entry& entry, unsigned threads, std::vector<std::byte> parameters, const Locate& locate)
      : entry_(entry),
        threads_(threads, {entry.registers, std::vector<std::byte>(entry.local_bytes)}),
        parameters_(std::move(parameters)),
        locate_(locate) {}

  void run(unsigned x, unsigned y) {
    shared_.assign(entry_.shared_bytes, std::byte{0xff});
    for (size_t number = 0; number < threads_.size(); ++number) {
      auto& [registers, local, at] = threads_[number];
      registers[kThread] = number;
      registers[kBlockX] = x;
      registers[kBlockY] = y;
      at = entry_.code.data();
    }
    while (true) {
      for (size_t first = 0; first < threads_.size(); first += kWarp) {
        advance(Warp(threads_).subspan(first, std::min(kWarp, threads_.size() - first)));
      }
      const auto stopped =
          std::ranges::find_if(threads_, [](const Thread& each) { return each.at->code != Code::Ret; });
      if (stopped == threads_.end()) return;
      const Instruction& barrier = *stopped->at;
      for (Thread& thread : threads_) require(thread.at++ == &barrier, barrier, "not all threads reach it");
    }
  }

 private:
  /// To a barrier or to the end.
  void advance(Warp warp) {
    while (true) {
      for (Thread& thread : warp) advance(thread);
      const auto stopped = std::ranges::find_if(warp, [](const Thread& each) { return each.at->code > Code::Bar; });
      if (stopped == warp.end()) return;
      const Instruction& instruction = *stopped->at;
      for (Thread& thread : warp) require(thread.at++ == &instruction, instruction, "not all of a warp reaches it");
      require(instruction.code == Code::Shfl || warp.size() == kWarp, instruction, "the warp is not whole");
      if (instruction.code == Code::Shfl) {
        shuffle(instruction, warp);
      } else if (instruction.has(Modifier::Mma)) {
        multiply_fragments(instruction, warp);
      } else {
        move_fragment(instruction, warp);
      }
    }
  }

  /// To an instruction that involves other threads, or to the end.
  void advance(Thread& thread) {
    uint64_t* registers = thread.registers.data();
    while (true) {
      const Instruction& instruction = *thread.at;
      const bool skipped =
          instruction.guard >= 0 && ((registers[instruction.guard] & 1) != 0) == instruction.guard_is_negated;
      if (!skipped && instruction.code >= Code::Ret) return;
      ++thread.at;
      if (skipped) continue;
      if (instruction.code == Code::Bra) {
        thread.at = &entry_.code.at(instruction.offset);
      } else if (instruction.code >= Code::Ld) {
        transfer(instruction, thread);
      } else {
        compute(instruction, registers);
      }
    }
  }

  std::byte* find(const Instruction& access, Thread& thread, uint64_t address, size_t bytes) {
    require(address % bytes == 0, access, "misaligned address");
    std::byte* found = nullptr;
    if (access.has(Modifier::Global)) {
      found = locate_(address, bytes);
    } else {
      auto& space = access.has(Modifier::Shared) ? shared_ : access.has(Modifier::Param) ? parameters_ : thread.local;
      if (address < space.size() && address + bytes <= space.size()) found = &space[address];
    }
    require(found != nullptr, access, "illegal address");
    return found;
  }

  void transfer(const Instruction& access, Thread& thread) {
    std::vector<uint64_t>& registers = thread.registers;
    const bool loads = access.code == Code::Ld;
    const size_t count = access.operands.size() - 1;
    const size_t bytes = access.type.bits / 8;
    std::byte* place =
        find(access, thread, registers[access.operands[loads ? count : 0]] + access.offset, count * bytes);
    for (size_t part = 0; part < count; ++part, place += bytes) {
      if (loads) {
        uint64_t value = 0;
        std::memcpy(&value, place, bytes);
        registers[access.operands[part]] = access.type.extend(value);
      } else {
        std::memcpy(place, &registers[access.operands[part + 1]], bytes);
      }
    }
  }

  static void shuffle(const Instruction& instruction, Warp warp) {
    const std::vector<int>& operands = instruction.operands;
    std::array<uint64_t, kWarp> received = {};
    for (size_t lane = 0; lane < warp.size(); ++lane) {
      const auto word = [&](int place) { return static_cast<uint32_t>(warp[lane].registers[operands[place]]); };
      require(instruction.has(Modifier::Bfly) && word(3) == kWarp - 1 && word(4) == UINT32_MAX, instruction,
              "only a butterfly over the whole warp is known");
      const size_t partner = lane ^ word(2);
      require(partner < warp.size(), instruction, "there is no such lane");
      received[lane] = warp[partner].registers[operands[1]];
    }
    for (size_t lane = 0; lane < warp.size(); ++lane) warp[lane].registers[operands[0]] = received[lane];
  }

  void move_fragment(const Instruction& access, Warp warp) {
    const std::vector<int>& operands = access.operands;
    const bool loads = access.has(Modifier::Load);
    const size_t count = operands.size() - 2;
    const size_t bytes = access.type.bits / 8;
    const auto place_in = [&](const Thread& thread) {
      return std::pair(thread.registers[operands[loads ? count : 0]] + access.offset,
                       static_cast<uint32_t>(thread.registers[operands.back()]) * bytes);
    };
    const auto [address, stride] = place_in(warp[0]);
    require(address % 32 == 0 && stride % 16 == 0, access, "misaligned address");
    require(loads || !access.transposed[0], access, "sums are known only by rows");
    for (size_t lane = 0; lane < kWarp; ++lane) {
      require(place_in(warp[lane]) == place_in(warp[0]), access, "the warp disagrees on the address");
      for (size_t part = 0; part < count; ++part) {
        // A fragment of f16 has room for its elements twice.
        const size_t element = lane * kHeld + part * 4 / bytes % kHeld;
        std::byte* place = find(access, warp[lane], address + element / kSide * stride + element % kSide * bytes, 4);
        uint64_t& held = warp[lane].registers[operands[loads ? part : part + 1]];
        loads ? std::memcpy(&held, place, 4) : std::memcpy(place, &held, 4);
      }
    }
  }

  static void multiply_fragments(const Instruction& instruction, Warp warp) {
    const std::vector<int>& operands = instruction.operands;
    const bool brain = instruction.source_type.kind == Type::Kind::Brain;
    const size_t width = brain ? 4 : 8;
    require(operands.size() == 2 * (kHeld + width), instruction, "wrong number of registers");
    float factors[2][kSide][kSide];
    for (size_t side = 0; side < 2; ++side) {
      for (size_t element = 0; element < kSide * kSide; ++element) {
        const uint64_t pair = warp[element / kHeld].registers[operands[kHeld + side * width + element % kHeld / 2]];
        const size_t outer = element / kSide;
        const size_t inner = element % kSide;
        (instruction.transposed[side] ? factors[side][inner][outer] : factors[side][outer][inner]) =
            widen(pair >> (16 * (element % 2)), brain);
      }
    }
    for (size_t lane = 0; lane < kWarp; ++lane) {
      std::vector<uint64_t>& registers = warp[lane].registers;
      std::array<float, kHeld> sums = {};
      for (size_t part = 0; part < kHeld; ++part) {
        const size_t element = lane * kHeld + part;
        sums[part] = std::bit_cast<float>(static_cast<uint32_t>(registers[operands[kHeld + 2 * width + part]]));
        for (size_t step = 0; step < kSide; ++step) {
          sums[part] = std::fma(factors[0][element / kSide][step], factors[1][step][element % kSide], sums[part]);
        }
      }
      for (size_t part = 0; part < kHeld; ++part) registers[operands[part]] = std::bit_cast<uint32_t>(sums[part]);
    }
  }

  const Entry& entry_;
  std::vector<Thread> threads_;
  std::vector<std::byte> parameters_;
  std::vector<std::byte> shared_;
  const Locate& locate_;
};

}  // namespace

void run(const Entry& entry, unsigned width, unsigned height, unsigned threads, std::vector<std::byte> parameters,
         const Locate& locate) {
  Block block(entry, threads, std::move(parameters), locate);
  // Backwards, since blocks have no order.
  for (unsigned y = height; y-- > 0;) {
    for (unsigned x = width; x-- > 0;) block.run(x, y);
  }
}

}  // namespace tenun::test::ptx
