#include <algorithm>
#include <map>
#include <stdexcept>

#include "ptx.h"

namespace tenun::test::ptx {
namespace {

using Words = std::vector<std::string>;

/// Cuts at any of the `separators`, which are dropped, and around any of the `marks`, which are kept.
Words split(std::string_view text, std::string_view separators, std::string_view marks = "") {
  Words words(1);
  for (const char letter : text) {
    const bool mark = marks.find(letter) != std::string_view::npos;
    if (!mark && separators.find(letter) == std::string_view::npos) {
      words.back() += letter;
      continue;
    }
    if (mark) words.emplace_back(1, letter);
    words.emplace_back();
  }
  std::erase(words, "");
  return words;
}

/// In the order of their enumerations.
const Words kCodes = split(
    "mov cvta cvt add sub mul mad fma div rem rcp sqrt neg abs min max copysign and or xor not shl shr shf bfe bfi "
    "prmt "
    "setp selp ld st cp bra ret bar shfl ldmatrix mma",
    " ");
const Words kModifiers = split(
    "eq ne lt le gt ge equ neu ltu leu gtu geu num nan lo hi ls hs wide rn rni rzi rmi rpi l r wrap clamp "
    "param global shared local nc v2 v4 uni sync aligned bfly m8n8 x4 trans row col m16n8k8 m16n8k16 "
    "rna async ca cg commit_group wait_group",
    " ");

bool is_type(const std::string& word) {
  static const Words types =
      split("pred b8 b16 b32 b64 u8 u16 u32 u64 s8 s16 s32 s64 s16x2 u16x2 f16 bf16 tf32 f32 f64", " ");
  return std::ranges::count(types, word) != 0;
}

Type parse_type(const std::string& word) {
  if (word == "pred") return {Type::Kind::Unsigned, 1};
  if (word == "tf32") return {Type::Kind::Tensor, 32};
  if (word == "bf16") return {Type::Kind::Brain, 16};
  Type type{Type::Kind::Unsigned, std::stoi(word.substr(1)), word.ends_with("x2")};
  if (word[0] == 's') type.kind = Type::Kind::Signed;
  if (word[0] == 'f') type.kind = Type::Kind::Float;
  return type;
}

uint64_t parse_number(const std::string& word) {
  const bool float_bits = word.starts_with("0f") || word.starts_with("0d");
  return float_bits ? std::stoull(word.substr(2), nullptr, 16) : std::stoull(word, nullptr, 0);
}

class Parser {
 public:
  explicit Parser(std::string_view source) {
    std::string bare;
    for (const std::string& line : split(source, "\n")) bare += line.substr(0, line.find("//")) + ' ';
    words_ = split(bare, " \t,", "{}[]();:+@!");
    entry_.registers.resize(kSpecials);
  }

  Entry parse() {
    while (at_ < words_.size()) statement(next());
    for (const auto& [position, label] : branches_) entry_.code[position].offset = labels_.at(label);
    if (entry_.name.empty()) throw std::runtime_error("no entry");
    return std::move(entry_);
  }

 private:
  const std::string& next() { return words_.at(at_++); }
  bool accept(std::string_view word) {
    const bool found = at_ < words_.size() && words_[at_] == word;
    at_ += found;
    return found;
  }

  int add_register(const std::string& name, uint64_t value) {
    const auto [found, added] = registers_.try_emplace(name, entry_.registers.size());
    if (added) entry_.registers.push_back(value);
    return found->second;
  }

  void statement(const std::string& word) {
    if (word.size() == 1 && word != "@") return;
    if (word[0] == '.') return directive(word);
    if (accept(":")) {
      labels_[word] = std::ssize(entry_.code);
      return;
    }
    Instruction instruction;
    if (word == "@") {
      instruction.guard_is_negated = accept("!");
      instruction.guard = operand(next());
    }
    parse_opcode(instruction, word == "@" ? next() : word);
    parse_operands(instruction);
    entry_.code.push_back(std::move(instruction));
  }

  void directive(const std::string& word) {
    if (word == ".version") {
      const Words parts = split(next(), ".");
      entry_.version = 10 * std::stoi(parts.at(0)) + std::stoi(parts.at(1));
    } else if (word == ".target") {
      entry_.architecture = std::stoi(next().substr(3));
    } else if (word == ".entry") {
      entry_.name = next();
    } else if (word == ".param") {
      entry_.parameter_bytes.push_back(parse_type(next().substr(1)).bits / 8);
      while (words_.at(at_)[0] == '.') at_ += words_[at_] == ".align" ? 2 : 1;
      add_register(next(), 8 * (entry_.parameter_bytes.size() - 1));
    } else if (word == ".reqntid") {
      entry_.required_threads = std::stoul(next());
    } else if ((word == ".shared" || word == ".local") && accept(".align")) {
      size_t& bytes = word == ".shared" ? entry_.shared_bytes : entry_.local_bytes;
      const size_t alignment = std::stoul(next());
      const size_t place = (bytes + alignment - 1) / alignment * alignment;
      if (!accept(".b8")) throw std::runtime_error("a variable is not an array of bytes");
      add_register(next(), place);
      accept("[");
      bytes = place + std::stoul(next());
    } else if (word == ".minnctapersm") {
      next();
    } else if (word == ".reg" || word == ".pragma") {
      while (next() != ";") continue;
    } else if (word != ".visible" && !(word == ".address_size" && accept("64"))) {
      throw std::runtime_error("unknown directive " + word);
    }
  }

  static void parse_opcode(Instruction& instruction, const std::string& opcode) {
    const auto position = [&](const Words& known, const std::string& part) {
      const auto found = std::ranges::find(known, part);
      if (found == known.end()) throw std::runtime_error("unknown instruction " + opcode);
      return found - known.begin();
    };
    const Words parts = split(opcode, ".");
    instruction.text = opcode;
    instruction.code = static_cast<Code>(position(kCodes, parts[0]));
    size_t types = 0;
    for (const std::string& part : std::span(parts).subspan(1)) {
      if (is_type(part)) {
        if (types == 0) instruction.type = parse_type(part);
        if (types++ < 2) instruction.source_type = parse_type(part);
        continue;
      }
      instruction.modifiers |= uint64_t{1} << position(kModifiers, part);
    }
    const bool rounds = instruction.code >= Code::Add && instruction.code <= Code::Sqrt;
    if (rounds && instruction.type.kind == Type::Kind::Float && !instruction.has(Modifier::Rn)) {
      throw std::runtime_error(opcode + " leaves its rounding to the assembler");
    }
  }

  void parse_operands(Instruction& instruction) {
    if (instruction.code == Code::Bra) branches_.emplace_back(entry_.code.size(), next());
    while (!accept(";")) {
      const std::string& word = next();
      if (word == "{" && instruction.operands.empty()) {
        while (!accept("}")) instruction.operands.push_back(operand(next()));
        instruction.first_width = instruction.operands.size();
      } else if (word == "+") {
        const bool is_source = instruction.code == Code::Cp && instruction.operands.size() == 2;
        int64_t& offset = is_source ? instruction.source_offset : instruction.offset;
        offset = parse_number(next());
        instruction.text += " +" + std::to_string(offset);
        continue;
      } else if (word.find_first_of("{}[]") == std::string::npos) {
        instruction.operands.push_back(operand(word));
      }
      instruction.text += ' ' + word;
    }
  }

  int operand(const std::string& word) {
    if (std::isdigit(word[0]) != 0 || word[0] == '-') return add_register(word, parse_number(word));
    if (!registers_.contains(word) && word.find_first_of(".!") != std::string::npos) {
      throw std::runtime_error("unknown operand " + word);
    }
    return add_register(word, 0xdeadbeefdeadbeef);
  }

  Words words_;
  size_t at_ = 0;
  Entry entry_;
  std::map<std::string, int> registers_ = {{"%tid.x", kThread}, {"%ctaid.x", kBlockX}, {"%ctaid.y", kBlockY}};
  std::map<std::string, int64_t> labels_;
  std::vector<std::pair<size_t, std::string>> branches_;
};

}  // namespace

Entry parse(std::string_view source) { return Parser(source).parse(); }

}  // namespace tenun::test::ptx
