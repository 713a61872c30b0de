#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <deque>
#include <stdexcept>
#include <utility>

#include "ptx.h"

namespace tenun::test::ptx {
namespace {

constexpr size_t kWarp = 32;

/// Bytes on their way to shared memory.
struct Copy {
  std::byte* to;
  std::vector<std::byte> bytes;
};

struct Thread {
  std::vector<uint64_t> registers;
  std::vector<std::byte> local;
  const Instruction* at = nullptr;
  std::vector<Copy> uncommitted = {};
  std::deque<std::vector<Copy>> groups = {};
};
using Warp = std::span<Thread>;

void require(bool condition, const Instruction& instruction, const char* problem) {
  if (!condition) throw std::runtime_error(instruction.text + ": " + problem);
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
      auto& [registers, local, at, uncommitted, groups] = threads_[number];
      uncommitted.clear();
      groups.clear();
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
      } else if (instruction.code == Code::Mma) {
        multiply_matrices(instruction, warp);
      } else {
        load_matrices(instruction, warp);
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
      } else if (instruction.code == Code::Cp) {
        copy(instruction, thread);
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

  /// A copy spoils its place at once, and lands only when it is waited for.
  void copy(const Instruction& instruction, Thread& thread) {
    require(entry_.architecture >= 80, instruction, "needs sm_80");
    const auto operand = [&](size_t place) { return thread.registers[instruction.operands.at(place)]; };
    if (instruction.has(Modifier::CommitGroup)) return thread.groups.push_back(std::exchange(thread.uncommitted, {}));
    if (instruction.has(Modifier::WaitGroup)) {
      for (; thread.groups.size() > operand(0); thread.groups.pop_front()) {
        for (const auto& [to, bytes] : thread.groups.front()) std::ranges::copy(bytes, to);
      }
      return;
    }
    const uint64_t to = operand(0) + instruction.offset;
    const uint64_t from = operand(1) + instruction.source_offset;
    const size_t size = operand(2);
    const auto wanted = static_cast<uint32_t>(operand(3));
    require(size == 16 || (instruction.has(Modifier::Ca) && (size == 4 || size == 8)), instruction, "no such size");
    require(to % size == 0 && to + size <= shared_.size() && wanted <= size, instruction, "illegal address");
    std::vector<std::byte> bytes(size);
    if (wanted > 0) std::copy_n(find(instruction, thread, from, size), wanted, bytes.begin());
    std::fill_n(&shared_[to], size, std::byte{0xff});
    thread.uncommitted.push_back({&shared_[to], std::move(bytes)});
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

  /// Lanes 8 * m to 8 * m + 7 give the rows of matrix m. Each four lanes get a row of each, or a column with `trans`.
  void load_matrices(const Instruction& access, Warp warp) {
    const std::vector<int>& operands = access.operands;
    require(access.has(Modifier::X4) && operands.size() == 5, access, "only four matrices at once are known");
    std::array<std::array<uint16_t, 8>, kWarp> rows = {};
    for (size_t lane = 0; lane < kWarp; ++lane) {
      const uint64_t address = warp[lane].registers[operands[4]] + access.offset;
      std::memcpy(rows[lane].data(), find(access, warp[lane], address, 16), 16);
    }
    for (size_t lane = 0; lane < kWarp; ++lane) {
      for (size_t matrix = 0; matrix < 4; ++matrix) {
        const auto element = [&](size_t along) -> uint64_t {
          return access.has(Modifier::Trans) ? rows[8 * matrix + along][lane / 4] : rows[8 * matrix + lane / 4][along];
        };
        warp[lane].registers[operands[matrix]] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
      }
    }
  }

  /// With the places of the elements a0 to a7, b0 to b3 and c0 to c3 as the PTX manual gives them.
  static void multiply_matrices(const Instruction& instruction, Warp warp) {
    const std::vector<int>& operands = instruction.operands;
    const size_t depth = instruction.has(Modifier::M16n8k8) ? 8 : 16;
    const Type::Kind kind = instruction.source_type.kind;
    const size_t packed = kind == Type::Kind::Tensor ? 1 : 2;  // Elements in a register.
    const size_t first_a = 4;
    const size_t first_b = first_a + depth / 2 / packed;
    const size_t first_c = first_b + depth / 4 / packed;
    require(operands.size() == first_c + 4, instruction, "wrong number of registers");
    float a[16][16];
    float b[16][8];
    for (size_t lane = 0; lane < kWarp; ++lane) {
      const auto element = [&](size_t first, size_t i) {
        const auto bits = static_cast<uint32_t>(warp[lane].registers[operands[first + i / packed]]);
        return packed == 1 ? std::bit_cast<float>(bits & 0xffffe000)
                           : widen(bits >> (16 * (i % 2)), kind == Type::Kind::Brain);
      };
      const size_t group = lane / 4;
      const auto along = [&](size_t i, size_t square) { return (square * 4 + lane % 4) * packed + i % packed; };
      for (size_t i = 0; i < depth / 2; ++i)
        a[group + i / packed % 2 * 8][along(i, i / packed / 2)] = element(first_a, i);
      for (size_t i = 0; i < depth / 4; ++i) b[along(i, i / packed)][group] = element(first_b, i);
    }
    for (size_t lane = 0; lane < kWarp; ++lane) {
      std::vector<uint64_t>& registers = warp[lane].registers;
      std::array<float, 4> sums = {};
      for (size_t i = 0; i < 4; ++i) {
        sums[i] = std::bit_cast<float>(static_cast<uint32_t>(registers[operands[first_c + i]]));
        for (size_t step = 0; step < depth; ++step)
          sums[i] = std::fma(a[lane / 4 + i / 2 * 8][step], b[step][lane % 4 * 2 + i % 2], sums[i]);
      }
      for (size_t i = 0; i < 4; ++i) registers[operands[i]] = std::bit_cast<uint32_t>(sums[i]);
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
