#include "passes/graph/commute_gathers.h"

#include <algorithm>
#include <optional>

#include "graph/index.h"
#include "passes/graph/rewrite.h"
#include "schedule/cost/cost_model.h"

namespace tenun {
namespace {

/// A matrix whose rows are whole rows of another, in any order.
struct Rows {
  NodeId source = -1;
  std::vector<NodeId> views;  ///< From the source to the matrix.
  int dim = 0;                ///< The matrix's dimension that numbers them.
};

std::optional<Rows> find_rows(const Graph& graph, NodeId matrix, Op made_by) {
  Rows rows{matrix, {}};
  for (; graph[rows.source].op == Op::View; rows.source = graph[rows.source].operands[0])
    rows.views.insert(rows.views.begin(), rows.source);
  const Node& source = graph[rows.source];
  if (source.op != made_by || source.rank() != 2 || graph[matrix].rank() != 2 || graph[matrix].elements() == 0)
    return std::nullopt;
  const Position own = variables(graph[matrix].shape());
  Position position = own;
  for (auto id = rows.views.rbegin(); id != rows.views.rend(); ++id) {
    const auto& [strides, offset] = graph[*id].get<Placement>();
    const Node& viewed = graph[graph[*id].operands[0]];
    position = unflatten(flatten(position, strides) + offset, viewed.shape(), row_major(viewed.rank()));
  }
  for (const int across : {1, 0}) {
    rows.dim = 1 - across;
    const bool is_whole = is_identical(graph[matrix].shape()[across], source.shape()[1]);
    if (is_whole && position[1] == own[across] && !position[0].depends_on(across)) return rows;
  }
  return std::nullopt;
}

/// Whether a gather or a scatter moves whole rows of a matrix.
bool moves_rows(const Graph& graph, const Node& node) {
  const Node& indices = graph[node.operands[1]];
  return node.rank() == 2 && node.get<Indexing>().axis == 0 && indices.op == Op::View &&
         is_identical(indices.get<Placement>().strides[1], 0) &&
         is_identical(indices.shape()[1], graph[node.operands[0]].shape()[1]);
}

/// The product of two matrices, each of which has one of the result's two indices and the reduced one.
struct Matmul {
  struct Factor {
    NodeId id = -1;
    int index = 0;  ///< Of the result.
    int dim = 0;    ///< Its own that this index walks.
  };

  std::array<Factor, 2> factors;
};

std::optional<Matmul> as_matmul(const Graph& graph, const Node& node) {
  constexpr int kReduced = 2;
  if (node.op != Op::Contract || node.operands.size() != 2 || node.rank() != 2 || node.dtype() != DType::F32 ||
      node.get<Contraction>().reduced.size() != 1) {
    return std::nullopt;
  }
  Matmul matmul;
  for (const int side : {0, 1}) {
    const NodeId id = node.operands[side];
    if (graph[id].rank() != 2 || graph[id].dtype() != node.dtype()) return std::nullopt;
    const int index = walked_dim(graph, node, side, 0) >= 0 ? 0 : 1;
    matmul.factors[side] = {id, index, walked_dim(graph, node, side, index)};
    if (matmul.factors[side].dim < 0 || walked_dim(graph, node, side, kReduced) < 0) return std::nullopt;
  }
  return matmul.factors[0].index != matmul.factors[1].index ? std::optional(matmul) : std::nullopt;
}

class Commuter {
 public:
  Commuter(const Graph& original, const Target& target)
      : original_(original), costs_(target), readers_(original.size()) {
    for (const NodeId output : original.outputs) ++readers_[output];
    for (const Node& node : original.nodes) {
      for (const NodeId operand : node.operands) ++readers_[operand];
    }
  }

  NodeId add(Graph& graph, Node node) {
    graph_ = &graph;
    const Node& original = original_[added_++];
    if (const std::optional<Matmul> matmul = as_matmul(graph, node)) {
      for (const int side : {0, 1}) {
        if (const std::optional<NodeId> result = multiply_table(*matmul, side)) return *result;
      }
    } else if (node.op == Op::Scatter && is_sole_reader_of(original.operands[2])) {
      if (const std::optional<NodeId> result = multiply_sums(node)) return *result;
    }
    return graph.add(std::move(node));
  }

 private:
  using Factor = Matmul::Factor;

  const Node& at(NodeId id) const { return (*graph_)[id]; }

  bool is_sole_reader_of(NodeId id) const {
    for (; readers_[id] == 1; id = original_[id].operands[0]) {
      if (original_[id].op != Op::View) return true;
    }
    return false;
  }

  /// Whether the multiply-adds saved outweigh moving each of the matmul's other rows a few more times. The table's
  /// count twice, as they do in F64.
  bool pays(Size rows, const Shape& table) const {
    constexpr int64_t kMoves = 4;
    const int64_t saved = (rows.estimate() - 2 * table[0].estimate()) * table[1].estimate();
    return table[0] > 0 && saved > kMoves * costs_.rates.element_fmas * rows.estimate();
  }

  NodeId view(NodeId source, Shape shape, Strides strides) {
    return graph_->add({Op::View, {at(source).dtype(), std::move(shape)}, {source}, Placement{std::move(strides)}});
  }
  NodeId filled(Scalar value, Shape shape) {
    return graph_->add({Op::Constant, {value.dtype, std::move(shape)}, {}, value});
  }
  NodeId cast(NodeId value, DType to) {
    return at(value).dtype() == to ? value : graph_->add({Op::Cast, {to, at(value).shape()}, {value}});
  }

  /// A matrix with this dimension first.
  NodeId by_rows(NodeId matrix, int dim) {
    const Shape shape = at(matrix).shape();
    return dim == 0 ? matrix : view(matrix, {shape[1], shape[0]}, {1, shape[1]});
  }
  NodeId first_column(NodeId matrix) { return view(matrix, {at(matrix).shape()[0]}, {at(matrix).shape()[1]}); }
  NodeId as_columns(NodeId vector, Size width) { return view(vector, {at(vector).shape()[0], width}, {1, 0}); }

  /// For each of the rows, its label. `labels` has the source's shape, and one number in each row.
  NodeId labels_of(const Rows& rows, NodeId labels) {
    for (const NodeId id : rows.views) {
      Node same = at(id);
      same.type.dtype = at(labels).dtype();
      same.operands = {labels};
      labels = graph_->add(std::move(same));
    }
    return first_column(by_rows(labels, rows.dim));
  }

  NodeId gather(NodeId table, NodeId indices) {
    const NodeId spread = as_columns(indices, at(table).shape()[1]);
    return graph_->add({Op::Gather, {at(table).dtype(), at(spread).shape()}, {table, spread}, Indexing{0}});
  }

  NodeId sum_by(NodeId indices, NodeId values, Size count) {
    const ValueType type{DType::F64, {count, at(values).shape()[1]}};
    const std::vector<NodeId> operands = {filled({type.dtype, 0}, type.shape), as_columns(indices, type.shape[1]),
                                          cast(values, type.dtype)};
    return graph_->add({Op::Scatter, type, operands, Indexing{0, Aggregate::Sum}});
  }

  /// The rows of `named` that some index names, and otherwise those of `others`.
  NodeId where_named(NodeId indices, NodeId named, NodeId others) {
    const ValueType type = at(named).type;
    const std::vector<NodeId> operands = {filled({DType::Bool, 0}, {type.shape[0]}), indices,
                                          filled({DType::Bool, 1}, at(indices).shape())};
    const NodeId is_named = graph_->add({Op::Scatter, {DType::Bool, {type.shape[0]}}, operands, Indexing{0}});
    return graph_->add({Op::Select, type, {as_columns(is_named, type.shape[1]), named, others}});
  }

  /// Computes in `dtype`, and gives F32.
  NodeId multiply(const std::array<Factor, 2>& factors, DType dtype) {
    Node node{Op::Contract, {dtype, Shape(2)}};
    Contraction sum;
    for (const auto& [id, index, dim] : factors) {
      node.operands.push_back(cast(id, dtype));
      node.type.shape[index] = at(id).shape()[dim];
      sum.reduced = {at(id).shape()[1 - dim]};
      std::vector<Affine>& map = sum.maps.emplace_back(2, single_index(2, 3));
      map[dim] = single_index(index, 3);
    }
    node.attributes = std::move(sum);
    return cast(graph_->add(std::move(node)), DType::F32);
  }

  /// If one factor is made of gathered rows.
  std::optional<NodeId> multiply_table(const Matmul& matmul, int side) {
    const Factor& gathered = matmul.factors[side];
    const Factor& other = matmul.factors[1 - side];
    const std::optional<Rows> rows = find_rows(*graph_, gathered.id, Op::Gather);
    if (!rows || !moves_rows(*graph_, at(rows->source))) return std::nullopt;
    const NodeId table = at(rows->source).operands[0];
    const Shape shape = at(table).shape();
    if (!pays(at(gathered.id).shape()[rows->dim], shape)) return std::nullopt;
    const NodeId indices = labels_of(*rows, at(rows->source).operands[1]);
    if (rows->dim == gathered.dim) {
      const NodeId products = multiply({Factor{table, 0, 0}, Factor{other.id, 1, other.dim}}, DType::F32);
      return by_rows(gather(products, indices), gathered.index);
    }
    const NodeId sums = sum_by(indices, by_rows(other.id, 1 - other.dim), shape[0]);
    std::array<Factor, 2> factors;
    factors[side] = {where_named(indices, table, filled({DType::F32, 0}, shape)), gathered.index, 1};
    factors[1 - side] = {sums, other.index, 1};
    return multiply(factors, DType::F64);
  }

  /// If a scatter adds the rows of a matmul.
  std::optional<NodeId> multiply_sums(const Node& scatter) {
    if (!moves_rows(*graph_, scatter) || scatter.get<Indexing>().aggregate != Aggregate::Sum) return std::nullopt;
    const std::optional<Rows> rows = find_rows(*graph_, scatter.operands[2], Op::Contract);
    if (!rows || rows->dim != 0 || !pays(at(scatter.operands[2]).shape()[0], scatter.shape())) return std::nullopt;
    std::optional<Matmul> matmul = as_matmul(*graph_, at(rows->source));
    if (!matmul) return std::nullopt;
    Factor& left = *std::ranges::find(matmul->factors, 0, &Factor::index);
    const Shape shape = at(rows->source).shape();
    const NodeId numbers = as_columns(graph_->add({Op::Iota, {DType::I64, {shape[0]}}}), shape[1]);
    const NodeId reordered = gather(by_rows(left.id, left.dim), labels_of(*rows, numbers));
    const NodeId indices = first_column(scatter.operands[1]);
    left = {sum_by(indices, reordered, scatter.shape()[0]), 0, 0};
    const NodeId base = scatter.operands[0];
    return where_named(indices, graph_->add({Op::Add, scatter.type, {base, multiply(matmul->factors, DType::F64)}}),
                       base);
  }

  const Graph& original_;
  CostModel costs_;
  std::vector<int> readers_;  ///< By original node.
  NodeId added_ = 0;
  Graph* graph_ = nullptr;
};

}  // namespace

Graph commute_gathers(const Graph& graph, const Target& target) {
  const auto is_indexing = [](const Node& node) { return node.op == Op::Gather || node.op == Op::Scatter; };
  if (target.is_gpu() || std::ranges::none_of(graph.nodes, is_indexing)) return graph;
  Commuter commuter(graph, target);
  return rewrite(graph, std::bind_front(&Commuter::add, &commuter));
}

}  // namespace tenun
