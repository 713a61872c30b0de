#include "backend/kernel/size_history.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "graph/node_sizes.h"

namespace tenun {
namespace {

using Kind = GraphNumbers::Kind;

/// A graph is added only if it contradicts what the earlier ones suggest, so this is seldom reached.
constexpr size_t kMaxGraphs = 32;

}  // namespace

GraphNumbers::GraphNumbers(const Graph& graph) {
  std::vector<int64_t> words(graph.outputs.begin(), graph.outputs.end());
  words.push_back(-1);
  // A copy of each node loses its numbers, and all the rest is structure. Each kind of node reuses the memory of one.
  std::array<Node, std::variant_size_v<Attributes>> copies;
  for (const Node& node : graph.nodes) {
    Node& copy = copies[node.attributes.index()] = node;
    for_each_size(copy, [&](Size& size, bool is_extent) {
      if (!lists(size, is_extent)) return;
      numbers.push_back(std::exchange(size, -1));
      kinds.push_back(is_extent ? Kind::Extent : Kind::Offset);
    });
    if (node.op == Op::Constant) {
      numbers.push_back(static_cast<int64_t>(std::exchange(std::get<Scalar>(copy.attributes).bits, 0)));
      kinds.push_back(Kind::Constant);
    }
    append_words(copy, words);
    words.insert(words.end(), node.operands.begin(), node.operands.end());
  }
  structure = digest(std::as_bytes(std::span(words)));
}

bool SizeHistory::Series::varies() const { return std::ranges::count(values, values[0]) < std::ssize(values); }

bool SizeHistory::holds(const GraphNumbers& graph) const {
  for (size_t past = 0; past < graph_count(); ++past) {
    const auto past_value = [&](int series) { return series_[series].values[past]; };
    if (std::ranges::equal(series_of_, graph.numbers, {}, past_value)) return true;
  }
  return false;
}

void SizeHistory::add(const GraphNumbers& graph) {
  if (holds(graph)) return;
  const std::vector<Series> before = std::exchange(series_, {});
  series_of_.resize(graph.numbers.size());
  std::map<std::tuple<int, int64_t, bool>, int> continuations;
  for (size_t place = 0; place < graph.numbers.size(); ++place) {
    const Kind kind = graph.kinds[place];
    const std::tuple key(series_of_[place], graph.numbers[place], kind == Kind::Constant);
    const auto [entry, is_new] = continuations.try_emplace(key, static_cast<int>(series_.size()));
    if (is_new) {
      std::vector<int64_t> values = before.empty() ? std::vector<int64_t>() : before[series_of_[place]].values;
      if (values.size() == kMaxGraphs) values.erase(values.begin());
      values.push_back(graph.numbers[place]);
      series_.push_back({std::move(values), kind});
    }
    series_of_[place] = entry->second;
    if (kind == Kind::Extent) series_[entry->second].kind = kind;
  }
}

// The form on disk is 64-bit words: the count of graphs, each number's series, and each series' values.
std::string SizeHistory::serialize() const {
  std::vector<int64_t> words = {static_cast<int64_t>(graph_count())};
  words.insert(words.end(), series_of_.begin(), series_of_.end());
  for (const Series& series : series_) words.insert(words.end(), series.values.begin(), series.values.end());
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)};
}

SizeHistory SizeHistory::parse(std::string_view bytes, const GraphNumbers& graph) {
  std::vector<int64_t> words(bytes.size() / sizeof(int64_t));
  const auto count = std::ssize(graph.numbers);
  if (std::ssize(words) <= count) return {};
  std::memcpy(words.data(), bytes.data(), words.size() * sizeof(int64_t));
  const int64_t graphs = words[0];
  const std::span series_of = std::span(words).subspan(1, count);
  const std::span values = std::span(words).subspan(1 + count);
  const auto is_known = [&](int64_t series) { return series >= 0 && series < std::ssize(values) / graphs; };
  if (graphs < 1 || std::cmp_greater(graphs, kMaxGraphs) || !std::ranges::all_of(series_of, is_known)) return {};
  SizeHistory history;
  GraphNumbers past = graph;
  for (int64_t number = 0; number < graphs; ++number) {
    for (int64_t place = 0; place < count; ++place) {
      const int64_t value = values[series_of[place] * graphs + number];
      const Kind kind = graph.kinds[place];
      if (kind != Kind::Constant && !GraphNumbers::lists(value, kind == Kind::Extent)) return {};
      past.numbers[place] = value;
    }
    history.add(past);
  }
  return history;
}

}  // namespace tenun
