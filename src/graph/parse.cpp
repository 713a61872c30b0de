#include "graph/parse.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <map>

#include "graph/verify.h"
#include "platform/error.h"
#include "platform/overflow.h"

namespace tenun {
namespace {

/// Reads one line from left to right. Spaces between tokens do not matter.
class Scanner {
 public:
  explicit Scanner(std::string_view line) : rest_(line) {}

  std::string_view rest() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r"), rest_.size()));
    return rest_;
  }

  bool accept(std::string_view token) {
    if (!rest().starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail(text("'{}'", token));
  }

  [[noreturn]] void fail(std::string_view wanted) {
    throw UsageError("expected {} {}", wanted, rest().empty() ? "at the end" : text("before '{}'", rest_));
  }

  std::string_view word() {
    const std::string_view found = rest().substr(0, rest().find_first_of(" \t\r=%[("));
    if (found.empty()) fail("a word");
    rest_.remove_prefix(found.size());
    return found;
  }

  template <typename T>
  T integer() {
    T number = 0;
    const std::string_view digits = rest();
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (error != std::errc{}) fail("an integer");
    rest_.remove_prefix(end - digits.data());
    return number;
  }

  /// The results of `item()`, which stand between two brackets with commas between them.
  template <typename Item>
  auto list(std::string_view opening, std::string_view closing, const Item& item) {
    std::vector<decltype(item())> items;
    expect(opening);
    while (!accept(closing)) {
      if (!items.empty()) expect(",");
      items.push_back(item());
    }
    return items;
  }

  template <typename T = int64_t>
  std::vector<T> integers() {
    return list("[", "]", [&] { return integer<T>(); });
  }

  /// The enumerator, up to `last`, that the next word names.
  template <typename Enum>
  Enum named(Enum last, std::string_view kind) {
    const std::string_view name = word();
    for (int number = 0; number <= static_cast<int>(last); ++number) {
      if (to_text(static_cast<Enum>(number)) == name) return static_cast<Enum>(number);
    }
    throw UsageError("'{}' is no {}", name, kind);
  }

 private:
  std::string_view rest_;
};

Scalar parse_scalar(Scanner& line, DType dtype) {
  if (dtype == DType::U64) return {dtype, line.integer<uint64_t>()};
  if (!is_float(dtype)) {
    const auto number = line.integer<int64_t>();
    const Scalar value = Scalar::from_integer(dtype, number);
    if (value.to_integer() != number) throw UsageError("{} is out of the range of {}", number, dtype);
    return value;
  }
  const std::string digits(line.word());
  char* end = nullptr;
  const double number = dtype == DType::F64 ? std::strtod(digits.c_str(), &end) : std::strtof(digits.c_str(), &end);
  if (*end != '\0') throw UsageError("'{}' is no number", digits);
  return Scalar::from_double(dtype, number);
}

Affine parse_affine(Scanner& line, size_t indices) {
  Affine affine{Sizes(indices), 0};
  do {
    const int64_t sign = line.accept("-") ? -1 : 1;
    const bool bare_index = line.rest().starts_with('i');
    const int64_t factor = bare_index ? 1 : line.integer<int64_t>();
    Size* term = &affine.offset;
    if (bare_index || line.accept("*")) {
      line.expect("i");
      const auto index = line.integer<size_t>();
      if (index >= indices) throw UsageError("there is no index i{}: the contraction has {}", index, indices);
      term = &affine.coefficients[index];
    }
    int64_t sum = 0;
    if (factor < 0 || add_overflows(term->present(), sign * factor, sum)) throw UsageError("a term is out of range");
    *term = sum;
  } while (line.accept("+") || line.rest().starts_with('-'));
  return affine;
}

Contraction parse_contraction(Scanner& line, size_t rank) {
  Contraction contraction;
  contraction.aggregate = line.named(Aggregate::Assign, "aggregate");
  line.expect("over");
  contraction.reduced = to_sizes(line.integers());
  const size_t indices = rank + contraction.reduced.size();
  while (line.rest().starts_with('(')) {
    contraction.maps.push_back(line.list("(", ")", [&] { return parse_affine(line, indices); }));
  }
  contraction.allows_tf32 = line.accept("tf32");
  return contraction;
}

/// All but its body.
Loop parse_loop(Scanner& line) {
  Loop loop;
  line.expect("trips");
  loop.trips = line.integer<int64_t>();
  line.expect("carried");
  loop.carried = line.integer<int>();
  line.expect("sliced");
  loop.sliced = line.integer<int>();
  loop.reverse = line.accept("reverse");
  line.expect("result");
  loop.result = line.integer<int>();
  return loop;
}

/// A source, line by line.
class Lines {
 public:
  explicit Lines(std::string_view source) : rest_(source) {}

  bool has_more() const { return !rest_.empty(); }
  Scanner next() {
    latest_ = rest_.substr(0, rest_.find('\n'));
    rest_.remove_prefix(std::min(latest_.size() + 1, rest_.size()));
    ++count_;
    return Scanner(latest_);
  }
  std::string latest() const { return text("line {}, '{}'", count_, Scanner(latest_).rest()); }

 private:
  std::string_view rest_;
  std::string_view latest_;
  int count_ = 0;
};

class Parser {
 public:
  /// `depth` counts the loops around the graph.
  explicit Parser(Lines& lines, int depth = 0) : lines_(lines), depth_(depth) {}

  void read(Scanner line) {
    if (line.rest().empty()) return;
    if (returned_) throw UsageError("nothing may follow the return");
    returned_ = line.accept("return");
    if (returned_) {
      graph_.outputs = values(line);
    } else {
      define(line);
    }
    if (!line.rest().empty()) line.fail("the end of the line");
  }

  Graph finish() {
    if (!returned_) throw UsageError("the graph has no line that begins with 'return'");
    return std::move(graph_);
  }

 private:
  std::vector<NodeId> values(Scanner& line) const {
    std::vector<NodeId> ids;
    while (line.accept("%")) {
      const std::string_view name = line.word();
      const auto found = names_.find(name);
      if (found == names_.end()) throw UsageError("%{} is not defined", name);
      ids.push_back(found->second);
    }
    return ids;
  }

  void define(Scanner& line) {
    line.expect("%");
    const std::string_view name = line.word();
    line.expect("=");
    Node node;
    node.op = line.named(all_ops().back().op, "primitive");
    node.type = {line.named(kDTypes.back(), "element type"), to_sizes(line.integers())};
    node.operands = values(line);
    node.attributes = attributes(line, node);
    if (node.op == Op::Input) node.layout = row_major(node.rank());
    if (line.accept("layout")) node.layout = line.integers<int>();
    if (node.op == Op::Loop) std::get<Loop>(node.attributes).body = body(line);

    std::vector<const ValueType*> operands;
    operands.reserve(node.operands.size());
    for (const NodeId operand : node.operands) operands.push_back(&graph_[operand].type);
    check_node(node, operands);
    if (!names_.emplace(name, graph_.add(std::move(node))).second) throw UsageError("%{} is defined twice", name);
  }

  std::shared_ptr<const LoopBody> body(Scanner& line) {
    constexpr int kMaxDepth = 256;
    line.expect("body");
    if (line.accept("of")) {
      const std::vector<NodeId> named = values(line);
      if (named.size() != 1 || graph_[named[0]].op != Op::Loop) throw UsageError("'body of' must name one loop");
      return graph_[named[0]].get<Loop>().body;
    }
    line.expect("{");
    if (depth_ == kMaxDepth) throw UsageError("more than {} loops are nested", kMaxDepth);
    Parser inner(lines_, depth_ + 1);
    while (lines_.has_more()) {
      Scanner next = lines_.next();
      if (next.accept("}")) {
        if (!next.rest().empty()) next.fail("the end of the line");
        return std::make_shared<const LoopBody>(inner.finish());
      }
      inner.read(next);
    }
    throw UsageError("a loop's body is not closed");
  }

  Attributes attributes(Scanner& line, const Node& node) {
    switch (node.op) {
      case Op::Input:
      case Op::Parameter: {
        int& count = node.op == Op::Input ? inputs_ : parameters_;
        const int slot = line.accept("slot") ? line.integer<int>() : count;
        ++count;
        return Slot{slot, line.accept("donated")};
      }
      case Op::Constant: return parse_scalar(line, node.dtype());
      case Op::View:
      case Op::Update: {
        line.expect("strides");
        Strides strides = to_sizes(line.integers());
        line.expect("offset");
        return Placement{std::move(strides), line.integer<int64_t>()};
      }
      case Op::Pad: {
        line.expect("before");
        Sizes before = to_sizes(line.integers());
        line.expect("fill");
        return Padding{std::move(before), parse_scalar(line, node.dtype())};
      }
      case Op::Gather:
      case Op::Scan:
      case Op::Scatter:
        line.expect("axis");
        return Indexing{line.integer<int>(), line.named(Aggregate::Assign, "aggregate"), line.accept("unique")};
      case Op::Contract: return parse_contraction(line, node.shape().size());
      case Op::Sort:
        line.expect("descending");
        return Sorting{line.integer<int>() != 0, line.named(Sorting::Method::Partition, "method")};
      case Op::Composite: {
        const Composite::Function function = line.named(Composite::Function::Reflect, "function");
        line.expect("result");
        const int result = line.integer<int>();
        line.expect("options");
        return Composite{function, result, line.integers()};
      }
      case Op::Loop: return parse_loop(line);
      default: return {};
    }
  }

  Lines& lines_;
  int depth_;
  Graph graph_;
  std::map<std::string_view, NodeId> names_;
  int inputs_ = 0;
  int parameters_ = 0;
  bool returned_ = false;
};

}  // namespace

Graph parse_graph(std::string_view source) {
  Lines lines(source);
  Parser parser(lines);
  try {
    while (lines.has_more()) parser.read(lines.next());
  } catch (const UsageError& error) {
    throw UsageError("{}: {}", lines.latest(), error.what());
  }
  return parser.finish();
}

}  // namespace tenun
