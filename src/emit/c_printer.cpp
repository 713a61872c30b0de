#include "emit/c_printer.h"

#include <algorithm>
#include <numeric>

#include "emit/c_source.h"
#include "platform/error.h"

namespace tenun {
namespace {

using kernel::Instruction;
using kernel::kNone;
using kernel::Opcode;
using kernel::ValueId;

DType unsigned_word(DType dtype) { return size_of(dtype) == 8 ? DType::U64 : DType::U32; }
DType signed_word(DType dtype) { return size_of(dtype) == 8 ? DType::I64 : DType::I32; }
bool is_real(DType dtype) { return is_float(dtype) && !is_half(dtype); }

/// Integers and half types are held as their bits, extended with zeros, so that their arithmetic wraps.
DType held_type(DType dtype) { return dtype == DType::Bool || is_real(dtype) ? dtype : unsigned_word(dtype); }

std::string number(DType dtype, uint64_t bits) { return text("{}{}", bits, size_of(dtype) == 8 ? "ul" : "u"); }

std::string_view symbol(Op op) {
  switch (op) {
    case Op::Add: return "+";
    case Op::Sub: return "-";
    case Op::Mul: return "*";
    case Op::Div: return "/";
    case Op::And: return "&";
    case Op::Or: return "|";
    case Op::Xor: return "^";
    case Op::Shl: return "<<";
    case Op::Shr: return ">>";
    case Op::Eq: return "==";
    case Op::Ne: return "!=";
    case Op::Lt: return "<";
    case Op::Le: return "<=";
    default: throw InternalError("a kernel for a GPU has a {} that its language lacks", op);
  }
}

/// Each lane of a value is a scalar with a name. Vector types appear only on the way to and from memory.
class Printer {
 public:
  Printer(const kernel::Kernel& kernel, const Target& target, const Dialect& dialect)
      : kernel_(kernel), target_(target), dialect_(dialect), names_(kernel.body.size()) {}

  std::string print() {
    for (ValueId id = 0; id < std::ssize(kernel_.body); ++id) print(id);
    return std::move(source_);
  }

 private:
  template <typename... Args>
  void line(std::string_view pattern, const Args&... arguments) {
    source_.append(2 * depth_, ' ').append(text(pattern, arguments...)) += '\n';
  }

  /// A scalar serves every lane.
  const std::string& name(ValueId id, int lane = 0) const { return names_[id][names_[id].size() == 1 ? 0 : lane]; }

  void declare(ValueId id, const std::string& value) {
    const Instruction& instruction = kernel_.body[id];
    const DType dtype = held_type(instruction.type.dtype);
    const bool rounds = is_real(dtype) && (instruction.opcode == Opcode::Compute || instruction.opcode == Opcode::Fma);
    names_[id].push_back(instruction.type.lanes == 1 ? text("v{}", id) : text("v{}_{}", id, names_[id].size()));
    line("{}{} {} = {};", rounds ? dialect_.words.exact : "", dialect_.type(dtype, 1), names_[id].back(), value);
  }

  void print(ValueId id) {
    const Instruction& instruction = kernel_.body[id];
    const auto [a, b, c] = instruction.operands;
    const DType dtype = instruction.type.dtype;
    if (instruction.type.fragment != kernel::Fragment::None) return print_fragment(id);
    const auto each_lane = [&](const auto& value) {
      for (int lane = 0; lane < instruction.type.lanes; ++lane) declare(id, value(lane));
    };
    switch (instruction.opcode) {
      case Opcode::Constant: return declare(id, constant(dtype, instruction.immediate));
      case Opcode::Task: return declare(id, text("{} + {}", first_task(), convert(dialect_.words.group, dtype)));
      case Opcode::Thread: return declare(id, convert(dialect_.words.thread, dtype));
      case Opcode::Lanes: return each_lane([&](int lane) { return number(dtype, lane); });
      case Opcode::Splat: return names_[id].push_back(name(a));
      case Opcode::Extract: return names_[id].push_back(name(a, instruction.immediate));
      case Opcode::Shuffle:
        for (const int lane : kernel_.shuffles[instruction.immediate]) {
          const int lanes = kernel_.body[a].type.lanes;
          names_[id].push_back(name(lane < lanes ? a : b, lane % lanes));
        }
        return;
      case Opcode::Exchange:
        return declare(id, text("{}({}, {}u)", dialect_.words.exchange, name(a), instruction.immediate));
      case Opcode::Compute: return each_lane([&](int lane) { return compute(instruction, lane); });
      case Opcode::Fma: return each_lane([&](int lane) { return fma(instruction, lane); });
      case Opcode::Load: each_lane([&](int /*lane*/) { return constant(dtype, 0); }); return access(id);
      case Opcode::Store: return access(id);
      case Opcode::Prefetch: return;
      case Opcode::Barrier: return line("{};", dialect_.words.barrier);
      case Opcode::Variable:
      case Opcode::Read: return each_lane([&](int lane) { return name(instruction.operands[0], lane); });
      case Opcode::Write:
        for (int lane = 0; lane < instruction.type.lanes; ++lane) line("{} = {};", name(a, lane), name(b, lane));
        return;
      case Opcode::Loop:
        names_[id] = {text("v{}", id)};
        // Fragments leave few registers, which the driver's own unrolling would exceed.
        if (has_fragments_) line("{}", dialect_.words.no_unrolling);
        line("for ({0} {1} = {2}; {3} < {4}; ++{1}) {{", dialect_.type(held_type(dtype), 1), name(id), number(dtype, 0),
             by_value(name(id), dtype), by_value(name(a), dtype));
        ++depth_;
        return;
      case Opcode::If:
        line("if ({}) {{", name(a));
        ++depth_;
        return;
      case Opcode::End: --depth_; return line("}}");
      default: throw InternalError("'{}' is not for GPUs", to_text(kernel_, id));
    }
  }

  void print_fragment(ValueId id) {
    const Instruction& instruction = kernel_.body[id];
    std::vector<std::string> operands;
    for (const ValueId operand : instruction.operands) {
      if (operand != kNone) operands.push_back(name(operand));
    }
    if (instruction.opcode == Opcode::Write) return line("{} = {};", operands[0], operands[1]);
    const bool copies = instruction.opcode == Opcode::Variable || instruction.opcode == Opcode::Read;
    const std::string value = copies ? operands[0] : dialect_.on_fragments(instruction, operands);
    if (!makes_value(instruction.opcode)) return line("{};", value);
    names_[id] = {text("v{}", id)};
    line("{} {} = {};", dialect_.fragment_type(instruction.type), name(id), value);
  }

  std::string first_task() const {
    if (kernel_.index_type == DType::I32) return "first_task_low";
    return text("({} << 32 | {})", convert("first_task_high", DType::U64), convert("first_task_low", DType::U64));
  }

  std::string constant(DType dtype, uint64_t bits) const {
    if (dtype == DType::Bool) return bits == 0 ? "false" : "true";
    return is_real(dtype) ? dialect_.reinterpret(dtype, number(dtype, bits)) : number(dtype, bits);
  }

  /// Drops what a narrow type cannot hold.
  static std::string wrap(const std::string& bits, DType dtype) {
    return size_of(dtype) < 4 ? text("({}) & {}u", bits, (1 << 8 * size_of(dtype)) - 1) : bits;
  }

  std::string convert(std::string_view value, DType to) const {
    return wrap(dialect_.construct(held_type(to), 1, value), to);
  }

  /// What is held, in a type that knows its sign.
  std::string by_value(const std::string& held, DType dtype) const {
    if (!is_signed_integer(dtype)) return held;
    if (size_of(dtype) >= 4) return dialect_.construct(dtype, 1, held);
    const int64_t spare = 32 - 8 * size_of(dtype);
    return text("({} >> {})", dialect_.construct(DType::I32, 1, text("{} << {}", held, spare)), spare);
  }

  std::string fma(const Instruction& instruction, int lane) const {
    const auto [a, b, c] = instruction.operands;
    return text("{}({}, {}, {})", dialect_.words.fma, name(a, lane), name(b, lane), name(c, lane));
  }

  std::string compute(const Instruction& instruction, int lane) const {
    const auto [first, second, third] = instruction.operands;
    const Op op = instruction.op;
    const DType from = kernel_.body[first].type.dtype;
    const DType to = instruction.type.dtype;
    const std::string& a = name(first, lane);
    const std::string& b = name(second == kNone ? first : second, lane);
    if (op == Op::Select) return text("{} ? {} : {}", a, b, name(third, lane));
    if (op == Op::Cast) return cast(a, from, to);
    if (op == Op::Bitcast) return held_type(from) == held_type(to) ? a : dialect_.reinterpret(held_type(to), a);
    if (from == DType::Bool) return compute_bool(op, a, b);
    if (is_comparison(op)) return compare(op, from, a, b);
    return is_float(from) ? compute_float(op, from, a, b) : compute_integer(op, from, a, b);
  }

  std::string compare(Op op, DType dtype, const std::string& a, const std::string& b) const {
    // Mesa 22 miscompiles the order of a constant and an integer that was widened to 64 bits, if it sees them as such.
    const std::string_view zero = dialect_.words.hidden_zero;
    const bool veils = !zero.empty() && is_integer(dtype) && size_of(dtype) == 8 && (op == Op::Lt || op == Op::Le);
    return text("{} {} {}", by_value(veils ? text("({} ^ {})", a, zero) : a, dtype), symbol(op), by_value(b, dtype));
  }

  std::string cast(const std::string& a, DType from, DType to) const {
    if (from == DType::F16 || to == DType::F16) return dialect_.convert_f16(to, a);
    // An integer takes its sign along as it widens, and a float passes through a signed type to keep its own.
    const bool signs = is_signed_integer(is_float(from) ? to : from) && !is_float(to);
    return convert(signs ? dialect_.construct(signed_word(to), 1, by_value(a, from)) : by_value(a, from), to);
  }

  static std::string compute_bool(Op op, const std::string& a, const std::string& b) {
    switch (op) {
      case Op::Not: return text("!{}", a);
      case Op::And:
      case Op::Min: return text("{} && {}", a, b);
      case Op::Or:
      case Op::Max: return text("{} || {}", a, b);
      case Op::Lt: return text("!{} && {}", a, b);
      case Op::Le: return text("!{} || {}", a, b);
      default: return text("{} {} {}", a, symbol(op == Op::Xor ? Op::Ne : op), b);
    }
  }

  std::string compute_float(Op op, DType dtype, const std::string& a, const std::string& b) const {
    if (dtype == DType::F32 && op == Op::Sqrt) return text("{}({})", dialect_.words.sqrt_f32, a);
    if (dtype == DType::F32 && op == Op::Div && !dialect_.words.divide_f32.empty()) {
      return text("{}({}, {})", dialect_.words.divide_f32, a, b);
    }
    // Without AVX-512, Mesa 22's trunc and round of a double lose the sign of zero, and do nothing above 2^24.
    if (dtype == DType::F64 && (op == Op::Trunc || op == Op::Round) && !dialect_.words.hidden_zero.empty()) {
      const std::string goes_up =
          op == Op::Trunc
              ? text("{} < 0.0", a)
              : text("({0} - floor({0}) == 0.5 ? {0} * 0.5 - floor({0} * 0.5) : {0} - floor({0})) > 0.5", a);
      return text("{1} ? ceil({0}) : floor({0})", a, goes_up);
    }
    switch (op) {
      case Op::Neg: return text("-{}", a);
      case Op::Abs: return text("{}({})", dialect_.words.abs, a);
      case Op::Round: return text("{}({})", dialect_.words.round, a);
      case Op::Floor:
      case Op::Ceil:
      case Op::Trunc:
      case Op::Sqrt: return text("{}({})", op, a);
      default: return text("{} {} {}", a, symbol(op), b);
    }
  }

  std::string compute_integer(Op op, DType dtype, const std::string& a, const std::string& b) const {
    const std::string x = by_value(a, dtype);
    const std::string y = by_value(b, dtype);
    const std::string zero = number(dtype, 0);
    switch (op) {
      case Op::Neg: return wrap(text("{} - {}", zero, a), dtype);
      case Op::Abs: return is_signed_integer(dtype) ? wrap(text("{0} < 0 ? {1} - {2} : {2}", x, zero, a), dtype) : a;
      case Op::Not: return wrap(text("~{}", a), dtype);
      case Op::Max:
      case Op::Min: return convert(text("{}({}, {})", op, x, y), dtype);
      case Op::Div:
      case Op::Shr: return convert(text("{} {} {}", x, symbol(op), y), dtype);
      // GLSL and Metal leave the remainder of negative numbers undefined.
      case Op::Rem:
        return is_signed_integer(dtype) ? convert(text("{0} - {0} / {1} * {1}", x, y), dtype) : text("{} % {}", a, b);
      default: return wrap(text("{} {} {}", a, symbol(op), b), dtype);
    }
  }

  /// Of the piece of an access that starts at this lane.
  Dialect::Offset offset_of(ValueId offset, int lane, int piece) const {
    if (kernel_.body[offset].type.lanes > 1) return {name(offset, lane)};
    const int64_t constant = displacement(kernel_, offset);
    if (constant == 0 || constant % piece != 0) return {name(offset), lane};
    return {name(kernel_.body[offset].operands[0]), constant + lane};
  }

  void access(ValueId id) {
    const Instruction& access = kernel_.body[id];
    const auto [offset, mask, value] = access.operands;
    const int array = static_cast<int>(access.immediate);
    const int piece = std::min(piece_lanes(kernel_, access, target_), dialect_.widest_access(array));
    for (int first = 0; first < access.type.lanes; first += piece) {
      const std::string place = dialect_.place(array, piece, offset_of(offset, first, piece));
      line("{}{{ {} }}", mask == kNone ? "" : text("if ({}) ", name(mask, first)),
           access.opcode == Opcode::Load ? load(id, first, piece, place) : store(value, first, piece, place));
    }
  }

  std::string load(ValueId id, int first, int lanes, const std::string& place) const {
    const DType dtype = kernel_.body[id].type.dtype;
    std::string statements = text("{} piece = {};", dialect_.type(stored_type(dtype), lanes), place);
    for (int lane = 0; lane < lanes; ++lane) {
      std::string element = lanes == 1 ? "piece" : text("piece.{}", "xyzw"[lane]);
      if (size_of(dtype) < 4) element = convert(element, DType::U32);
      statements += text(" {} = {}{};", name(id, first + lane), element, dtype == DType::Bool ? " != 0u" : "");
    }
    return statements;
  }

  std::string store(ValueId value, int first, int lanes, const std::string& place) const {
    const DType stored = stored_type(kernel_.body[value].type.dtype);
    std::string elements;
    for (int lane = 0; lane < lanes; ++lane) {
      const std::string& held = name(value, first + lane);
      elements += (lane == 0 ? "" : ", ") + (size_of(stored) < 4 ? dialect_.construct(stored, 1, held) : held);
    }
    return text("{} = {};", place, lanes == 1 ? elements : dialect_.construct(stored, lanes, elements));
  }

  const kernel::Kernel& kernel_;
  const Target& target_;
  const Dialect& dialect_;
  std::vector<std::vector<std::string>> names_;
  bool has_fragments_ = std::ranges::any_of(
      kernel_.body, [](const Instruction& each) { return each.type.fragment != kernel::Fragment::None; });
  std::string source_;
  size_t depth_ = 1;
};

}  // namespace

DType stored_type(DType dtype) {
  if (size_of(dtype) < 4) return size_of(dtype) == 1 ? DType::U8 : DType::U16;
  return held_type(dtype);
}

int piece_lanes(const kernel::Kernel& kernel, const Instruction& access, const Target& target) {
  const auto is_vector = [&](ValueId id) { return id != kNone && kernel.body[id].type.lanes > 1; };
  if (is_vector(access.operands[0]) || is_vector(access.operands[1])) return 1;
  return std::gcd(access.type.lanes, std::clamp<int>(target.vector_bytes / size_of(access.type.dtype), 1, 4));
}

bool uses(const kernel::Kernel& kernel, DType stored) {
  const auto is_array = [&](const kernel::Array& array) { return stored_type(array.dtype) == stored; };
  return std::ranges::any_of(kernel.arrays, is_array) || std::ranges::any_of(kernel.body, [&](const Instruction& each) {
           return makes_value(each.opcode) && held_type(each.type.dtype) == stored;
         });
}

bool converts_f16(const kernel::Kernel& kernel) {
  return std::ranges::any_of(kernel.body, [&](const Instruction& each) {
    return each.op == Op::Cast &&
           (each.type.dtype == DType::F16 || kernel.body[each.operands[0]].type.dtype == DType::F16);
  });
}

bool uses_subgroups(const kernel::Kernel& kernel) {
  return std::ranges::any_of(kernel.body, [](const Instruction& each) {
    return each.opcode == Opcode::Exchange || each.type.fragment != kernel::Fragment::None;
  });
}

std::string print_body(const kernel::Kernel& kernel, const Target& target, const Dialect& dialect) {
  return Printer(kernel, target, dialect).print();
}

std::string c_source_fingerprint() { return TENUN_EMITTER_DIGEST; }

}  // namespace tenun
