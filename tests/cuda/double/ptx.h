#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

/// An interpreter for the part of PTX that LLVM writes for Tenun. It refuses all else, and so also whatever would
/// flush, approximate or fuse floats. Its functions throw std::runtime_error.
namespace tenun::test::ptx {

// clang-format off
enum class Code : uint8_t {
  Mov, Cvta, Cvt, Add, Sub, Mul, Mad, Fma, Div, Rem, Rcp, Sqrt, Neg, Abs, Min, Max, Copysign,
  And, Or, Xor, Not, Shl, Shr, Shf, Bfe, Bfi, Prmt, Setp, Selp,
  Ld, St, Cp, Bra, Ret,
  Bar, Shfl, Ldmatrix, Mma,
};

enum class Modifier : uint8_t {
  Eq, Ne, Lt, Le, Gt, Ge, Equ, Neu, Ltu, Leu, Gtu, Geu, Num, Nan,
  Lo, Hi, Ls, Hs, Wide, Rn, Rni, Rzi, Rmi, Rpi, L, R, Wrap, Clamp,
  Param, Global, Shared, Local, Nc, V2, V4, Uni, Sync, Aligned, Bfly,
  M8n8, X4, Trans, Row, Col, M16n8k8, M16n8k16,
  Rna, Async, Ca, Cg, CommitGroup, WaitGroup,
};
// clang-format on

struct Type {
  enum class Kind : uint8_t { Unsigned, Signed, Float, Brain, Tensor };

  Kind kind = Kind::Unsigned;
  int bits = 0;
  bool paired = false;  ///< Two side by side in one register.

  /// A register's low bits as a number of this type.
  uint64_t extend(uint64_t value) const {
    const int spare = 64 - bits;
    return kind == Kind::Signed ? static_cast<int64_t>(value << spare) >> spare : value << spare >> spare;
  }
};

/// The first registers.
enum Special : uint8_t { kThread, kBlockX, kBlockY, kSpecials };

struct Instruction {
  Code code = Code::Ret;
  uint64_t modifiers = 0;
  Type type;
  Type source_type;  ///< The second type named, or else the first.
  int guard = -1;
  bool guard_is_negated = false;
  std::vector<int> operands;  ///< Registers, with those in braces one after the other.
  size_t first_width = 1;     ///< How many of them the first operand has.
  int64_t offset = 0;         ///< Of an address, or where a branch goes.
  int64_t source_offset = 0;  ///< Of a copy's second address.
  std::string text;

  bool has(Modifier modifier) const { return (modifiers >> static_cast<int>(modifier) & 1) != 0; }
};

struct Entry {
  std::string name;
  int version = 0;       ///< 78 for 7.8.
  int architecture = 0;  ///< 90 for sm_90.
  std::vector<size_t> parameter_bytes;
  size_t required_threads = 0;
  size_t shared_bytes = 0;
  size_t local_bytes = 0;
  std::vector<Instruction> code;
  std::vector<uint64_t> registers;  ///< Their first values. Each number and symbol has one.
};

Entry parse(std::string_view source);

/// The value of a float16, or of a bfloat16.
float widen(uint16_t half, bool brain);

/// Executes an instruction before Ld.
void compute(const Instruction& instruction, uint64_t* registers);

/// Where some bytes of global memory lie, or null if they do not all lie in one allocation.
using Locate = std::function<std::byte*(uint64_t address, size_t bytes)>;

/// Runs one thread at a time as far as it can go, so that a missing barrier shows.
void run(const Entry& entry, unsigned width, unsigned height, unsigned threads, std::vector<std::byte> parameters,
         const Locate& locate);

}  // namespace tenun::test::ptx
