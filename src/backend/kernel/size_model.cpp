#include "backend/kernel/size_model.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "graph/node_sizes.h"
#include "platform/overflow.h"

namespace tenun {
namespace {

using Kind = GraphNumbers::Kind;
using Numbers = std::vector<int64_t>;

int64_t common_factor(const Numbers& values) {
  return std::accumulate(values.begin(), values.end(), int64_t{0}, std::gcd<int64_t, int64_t>);
}

/// Finds polynomials for series, one after the other, from those that it has found before. In order of preference, a
/// series is a multiple of a product of earlier extents, as strides and flattened sizes are; such a product with a
/// constant added; or the sum or difference of two earlier series.
class Fitter {
 public:
  std::optional<Size> fit(const Numbers& values) const {
    // No product of extents is 0, yet every extent divides 0, as often as the search would try.
    if (std::ranges::count(values, 0) == 0) {
      int64_t budget = kMaxProducts;
      if (const std::optional<Size> product = as_product(values, 0, budget)) return product;
    }
    for (const Fitted& earlier : fitted_) {
      if (const std::optional<Size> line = as_line(values, earlier)) return line;
    }
    for (const Fitted& earlier : fitted_) {
      if (const std::optional<Size> sum = as_sum(values, earlier)) return sum;
    }
    return std::nullopt;
  }

  void add(Numbers values, Size size, bool is_extent) {
    // Without a common factor that is sure, so that 3 * s also explains 2 * s.
    const int64_t factor = std::gcd(constant_factor(size), common_factor(values));
    if (is_extent) {
      Fitted primitive{values, *exact_quotient(size, factor)};
      for (int64_t& value : primitive.values) value /= factor;
      if (std::ranges::count(factors_, primitive.values, &Fitted::values) == 0) {
        factors_.insert(factors_.begin(), primitive);
        if (factor > 1) fitted_.push_back(std::move(primitive));
      }
    }
    if (fitted_.size() < kMaxEarlier) fitted_.push_back({std::move(values), size});
  }

 private:
  /// These bound the search. What it does not find becomes a symbol.
  static constexpr int64_t kMaxProducts = 4096;
  static constexpr size_t kMaxEarlier = 256;

  struct Fitted {
    Numbers values;
    Size size;
  };

  std::optional<Size> as_product(const Numbers& values, size_t first, int64_t& budget) const {
    if (std::ranges::count(values, values[0]) == std::ssize(values)) return values[0];
    for (size_t number = first; number < factors_.size() && budget-- > 0; ++number) {
      const Fitted& factor = factors_[number];
      const auto is_multiple = [](int64_t value, int64_t divisor) { return divisor > 0 && value % divisor == 0; };
      if (!std::ranges::equal(values, factor.values, is_multiple)) continue;
      Numbers rest(values.size());
      std::ranges::transform(values, factor.values, rest.begin(), std::divides());
      if (const std::optional<Size> others = as_product(rest, number, budget)) return *others * factor.size;
    }
    return std::nullopt;
  }

  static std::optional<Size> as_line(const Numbers& values, const Fitted& x) {
    const size_t other =
        std::ranges::find_if(x.values, [&](int64_t each) { return each != x.values[0]; }) - x.values.begin();
    const int64_t slope = (values[other] - values[0]) / (x.values[other] - x.values[0]);
    int64_t intercept = 0;
    for (size_t graph = 0; graph < values.size(); ++graph) {
      int64_t rest = 0;
      if (multiply_overflows(slope, x.values[graph], rest) || subtract_overflows(values[graph], rest, rest))
        return std::nullopt;
      if (graph > 0 && rest != intercept) return std::nullopt;
      intercept = rest;
    }
    return x.size * slope + intercept;
  }

  std::optional<Size> as_sum(const Numbers& values, const Fitted& first) const {
    for (const int sign : {1, -1}) {
      const auto completes = [&](const Fitted& second) {
        const auto rest = [&](size_t graph) {
          return values[graph] - first.values[graph] - sign * second.values[graph];
        };
        size_t graph = 0;
        while (graph < values.size() && rest(graph) == 0) ++graph;
        return graph == values.size();
      };
      if (const auto second = std::ranges::find_if(fitted_, completes); second != fitted_.end())
        return first.size + second->size * sign;
    }
    return std::nullopt;
  }

  std::vector<Fitted> fitted_;
  std::vector<Fitted> factors_;  ///< Largest first.
};

/// The nearest power of two, so that nearby sizes lead to the same choices and kernels.
int64_t estimate_of(int64_t value) {
  return value < 1 ? value : static_cast<int64_t>(std::bit_floor<uint64_t>(value + value / 2));
}

}  // namespace

SizeModel::SizeModel(Graph sample, const SizeHistory& history)
    : sample_(std::move(sample)), formulas_(history.series().size()), series_of_(history.series_of()) {
  for (const Node& node : sample_.nodes) {
    if (node.op == Op::Parameter) first_constant_slot_ = std::max(first_constant_slot_, node.get<Slot>().slot + 1);
  }
  const std::vector<SizeHistory::Series>& all = history.series();
  // Extents come first, the smallest first, since the others are made of them.
  std::vector<int> order = row_major(all.size());
  std::ranges::stable_sort(
      order, {}, [&](int number) { return std::pair(all[number].kind, std::ranges::max(all[number].values)); });
  Fitter fitter;
  for (const int number : order) {
    const auto& [values, kind] = all[number];
    Formula& formula = formulas_[number];
    if (!all[number].varies()) {
      formula.size = values[0];
    } else if (kind == Kind::Constant) {
      formula.constant = constant_count_++;
    } else {
      std::optional<Size> size = fitter.fit(values);
      if (!size) {
        const int64_t divisor = common_factor(values);
        sources_.push_back({static_cast<size_t>(std::ranges::find(series_of_, number) - series_of_.begin()), divisor});
        size = symbols_.add_symbol(values.back() / divisor, 1) * divisor;
      }
      fitter.add(values, *size, kind == Kind::Extent);
      formula.size = *size;
    }
  }
}

std::optional<SizeModel::Values> SizeModel::match(const GraphNumbers& graph) const {
  Values values{{}, std::vector<uint64_t>(constant_count_)};
  for (const auto& [place, divisor] : sources_) values.symbols.push_back(graph.numbers[place] / divisor);
  SymbolValues value_of(symbols_, values.symbols);
  std::vector<std::optional<int64_t>> expected(formulas_.size());
  for (size_t place = 0; place < graph.numbers.size(); ++place) {
    std::optional<int64_t>& number = expected[series_of_[place]];
    if (!number) {
      const auto& [size, constant] = formulas_[series_of_[place]];
      number = constant ? graph.numbers[place] : value_of(size);
      if (constant) values.constants[*constant] = *number;
    }
    if (*number != graph.numbers[place]) return std::nullopt;
  }
  if (value_of.have_failed()) return std::nullopt;
  return values;
}

Graph SizeModel::rebuild(const std::function<Size(Size)>& value_of,
                         const std::function<NodeId(Graph&, Node, size_t)>& add_constant) const {
  Sizes sizes;
  sizes.reserve(formulas_.size());
  for (const Formula& formula : formulas_) sizes.push_back(value_of(formula.size));
  Graph graph;
  std::vector<NodeId> renamed;
  auto series = series_of_.begin();
  for (Node node : sample_.nodes) {
    for (NodeId& operand : node.operands) operand = renamed[operand];
    for_each_size(node, [&](Size& size, bool is_extent) {
      if (GraphNumbers::lists(size, is_extent)) size = sizes[*series++];
    });
    const std::optional<size_t> constant = node.op == Op::Constant ? formulas_[*series++].constant : std::nullopt;
    renamed.push_back(constant ? add_constant(graph, std::move(node), *constant) : graph.add(std::move(node)));
  }
  for (const NodeId output : sample_.outputs) graph.outputs.push_back(renamed[output]);
  return graph;
}

Graph SizeModel::exact_graph(const Values& values) const {
  SymbolValues value_of(symbols_, values.symbols);
  return rebuild(std::ref(value_of), [&](Graph& graph, Node node, size_t constant) {
    std::get<Scalar>(node.attributes).bits = values.constants[constant];
    return graph.add(std::move(node));
  });
}

Graph SizeModel::symbolic_graph(const Values& present, SymbolTable& table) const {
  for (const int64_t value : present.symbols) table.add_symbol(value, estimate_of(value));
  return rebuild([&](Size size) { return table.import(size); },
                 [&](Graph& graph, const Node& node, size_t constant) {
                   const Slot slot{first_constant_slot_ + static_cast<int>(constant)};
                   const NodeId scalar = graph.add({Op::Parameter, {node.dtype(), {}}, {}, slot});
                   return graph.add({Op::View, node.type, {scalar}, Placement{Strides(node.rank())}});
                 });
}

}  // namespace tenun
