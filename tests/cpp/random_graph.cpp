#include "random_graph.h"

#include <algorithm>
#include <cmath>

#include "agreement.h"
#include "bounds.h"
#include "random_shapes.h"

namespace tenun::test {
namespace {

/// Abandons a step whose result could not be compared. The nodes that it added are dead.
struct Incomparable {};

class Generator {
 public:
  explicit Generator(uint64_t seed) : dice_(seed) {}

  Graph generate() {
    const bool layer = dice_.percent(25);
    limit_ = layer || dice_.percent(8) ? 40'000 : dice_.among({60, 600, 600, 2'000});
    const int64_t steps = limit_ > 2'000 ? dice_.between(1, 5) : dice_.between(2, 14);
    while (results_.empty()) {
      attempt([&] {
        if (layer) return contract(random_layer(dice_, dice_.among({100'000, 500'000, 500'000, 3'000'000})));
        return input({any_type(), random_shape(dice_, limit_)});
      });
    }
    for (int64_t count = layer ? steps - 1 : steps; count > 0; --count) {
      attempt([&] { return layer && dice_.percent(75) ? elementwise(results_.back()) : step(recent()); });
    }
    std::vector<bool> used(graph_.size());
    for (const Node& node : graph_.nodes) {
      for (const NodeId operand : node.operands) used[operand] = true;
    }
    for (const NodeId id : results_) {
      if (!used[id] || id == results_.back() || dice_.percent(15)) graph_.outputs.push_back(id);
    }
    return tidy(graph_);
  }

 private:
  template <typename Step>
  void attempt(const Step& make) {
    const NodeId size = graph_.size();
    try {
      results_.push_back(make());
    } catch (const Incomparable&) {
      graph_.nodes.resize(size);
      bounds_.resize(size);
    }
  }

  NodeId add(Node node) {
    const Bounds bounds = bounds_of(graph_, node, bounds_);
    if (!bounds.is_sharp()) throw Incomparable{};
    bounds_.push_back(bounds);
    return graph_.add(std::move(node));
  }

  /// A copy, since adding a node moves the others.
  ValueType type_of(NodeId id) const { return graph_[id].type; }
  NodeId recent() { return dice_.percent(65) ? results_.back() : dice_.among(results_); }
  DType any_type() { return dice_.percent(40) ? DType::F32 : dice_.among(kDTypes); }

  DType type_in(Domain domain) {
    DType dtype = any_type();
    while (!contains(domain, dtype)) dtype = any_type();
    return dtype;
  }

  Scalar scalar(DType dtype) {
    if (dice_.percent(75)) return Scalar::from_integer(dtype, dice_.between(-2, 4));
    if (!is_float(dtype)) return dice_.among({Scalar::lowest(dtype), Scalar::highest(dtype)});
    return Scalar::from_double(dtype, dice_.among<double>({0.5, -0.25, 0.1, 2.5, -0.0, HUGE_VAL, -HUGE_VAL, NAN}));
  }

  NodeId input(const ValueType& type) {
    const size_t rank = type.shape.size();
    return add({Op::Input,
                type,
                {},
                Slot{0, dice_.percent(30)},
                dice_.percent(50) ? dice_.permutation(rank) : row_major(rank)});
  }

  NodeId parameter(DType dtype) { return add({Op::Parameter, {dtype, {}}, {}, Slot{}}); }
  NodeId constant(DType dtype, int64_t number) {
    return add({Op::Constant, {dtype, {}}, {}, Scalar::from_integer(dtype, number)});
  }
  NodeId binary(Op op, NodeId a, NodeId b) { return add({op, type_of(a), {a, b}}); }
  NodeId cast(NodeId id, DType to) {
    return type_of(id).dtype == to ? id : add({Op::Cast, {to, type_of(id).shape}, {id}});
  }
  NodeId within(Domain domain, NodeId id) {
    return contains(domain, type_of(id).dtype) ? id : cast(id, type_in(domain));
  }

  NodeId broadcast(const ValueType& type) {
    Shape source = type.shape;
    for (Size& size : source) size = dice_.percent(60) ? Size(1) : size;
    Strides strides = row_major_strides(source);
    for (size_t dim = 0; dim < source.size(); ++dim) strides[dim] *= source[dim] == 1 ? 0 : 1;
    return add({Op::View, type, {input({type.dtype, source})}, Placement{strides, 0}});
  }

  /// Any value of a type, old or new.
  NodeId value(const ValueType& type) {
    std::vector<NodeId> alike;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].shape() == type.shape && bounds_[id].undefined == 0) alike.push_back(id);
    }
    if (!alike.empty() && dice_.percent(40)) return cast(dice_.among(alike), type.dtype);
    const int64_t choice = dice_.between(0, 99);
    if (choice < 5) return add({Op::Constant, type, {}, scalar(type.dtype)});
    if (choice < 10) return cast(add({Op::Iota, {dice_.among({DType::I32, DType::I64}), type.shape}}), type.dtype);
    if (choice < 28) return broadcast(type);
    if (choice < 36) return cast(elementwise(input(type)), type.dtype);
    return type.shape.empty() && dice_.percent(60) ? parameter(type.dtype) : input(type);
  }

  NodeId value_or_scalar(const ValueType& type) {
    if (dice_.percent(12)) return add({Op::Constant, {type.dtype, {}}, {}, scalar(type.dtype)});
    return value(dice_.percent(15) ? ValueType{type.dtype, {}} : type);
  }

  NodeId step(NodeId id) {
    const int64_t choice = dice_.between(0, 99);
    if (choice < 35) return elementwise(id);
    if (choice < 38) return sort(id);
    if (choice < 42) return scan(id);
    if (choice < 60) return view(id);
    if (choice < 65) return pad(id);
    if (choice < 72) return update(id);
    if (choice < 75) return concatenate(id);
    if (choice < 84) return index(id);
    if (choice < 85) return add({Op::Pack, type_of(id), {id}, {}, dice_.permutation(graph_[id].rank())});
    if (choice < 86) return add({Op::Composite, type_of(id), {id}, Composite{}});
    const Shape shape = type_of(id).shape;
    return contract(choice < 92 ? random_reduction(dice_, shape) : random_maps(dice_, shape, limit_), id);
  }

  NodeId elementwise(NodeId id) {
    Op op = dice_.among({Op::Add, Op::Add, Op::Sub, Op::Mul, Op::Max, Op::Select, Op::Cast});
    if (dice_.percent(60)) {
      op = dice_.among(all_ops()).op;
      while (!is_elementwise(op)) op = dice_.among(all_ops()).op;
    }
    if (op == Op::Cast) return cast(id, any_type());
    id = within(op == Op::Bitcast ? Domain::Number : info(op).domain, id);
    ValueType type = type_of(id);
    if (op == Op::Bitcast) {
      DType to = any_type();
      while (to == DType::Bool || size_of(to) != size_of(type.dtype)) to = any_type();
      return add({op, {to, type.shape}, {id}});
    }
    if (op == Op::Log || op == Op::Log1p || op == Op::Pow) {
      id = add({Op::Abs, type, {id}});
      id = binary(Op::Add, id, constant(type.dtype, 1));
    }
    std::vector<NodeId> operands = {id};
    if (info(op).min_operands > 1) operands.push_back(value_or_scalar(type));
    if (op != Op::Pow && dice_.percent(40)) std::ranges::reverse(operands);
    if (op == Op::Select) operands.insert(operands.begin(), value_or_scalar({DType::Bool, type.shape}));
    if (is_comparison(op)) type.dtype = DType::Bool;
    return add({op, type, operands});
  }

  NodeId scan(NodeId id) {
    if (graph_[id].rank() == 0) throw Incomparable{};
    const Indexing along{static_cast<int>(dice_.between(0, graph_[id].rank() - 1)),
                         static_cast<Aggregate>(dice_.between(0, static_cast<int>(Aggregate::Min)))};
    id = within(info(combiner(along.aggregate)).domain, id);
    return add({Op::Scan, type_of(id), {id}, along});
  }

  NodeId sort(NodeId id) {
    const ValueType type = type_of(id);
    if (type.shape.empty()) throw Incomparable{};
    const Size rows = dice_.percent(40) || type.shape[0] == 0 ? Size(1) : type.shape[0];
    const Size length = element_count(type.shape) / rows;
    id = add({Op::View, {type.dtype, {rows, length}}, {id}, Placement{{length, 1}, 0}});
    const int64_t count = dice_.among<int64_t>({length, dice_.between(0, length), std::min<int64_t>(length, 2)});
    const NodeId first = dice_.percent(70) ? constant(DType::I64, 0) : value_or_scalar({DType::I64, {rows, 1}});
    return add(
        {Op::Sort, {dice_.among({DType::I32, DType::I64}), {rows, count}}, {id, first}, Sorting{dice_.percent(50)}});
  }

  NodeId view(NodeId id) {
    const Part part = random_view(dice_, type_of(id).shape, limit_);
    return add({Op::View, {type_of(id).dtype, part.shape}, {id}, part.placement});
  }

  NodeId pad(NodeId id) {
    ValueType type = type_of(id);
    Padding padding{{}, scalar(type.dtype)};
    for (Size& size : type.shape) {
      const bool padded = dice_.percent(60) && element_count(type.shape) < 2 * limit_;
      padding.before.push_back(padded ? dice_.between(-2, 3) : 0);
      if (padded) size = std::max<int64_t>(size + padding.before.back() + dice_.between(-1, 3), 0);
    }
    return add({Op::Pad, type, {id}, padding});
  }

  /// Writes to a part of `base`, often what was computed from that part or from another.
  NodeId update(NodeId base) {
    const ValueType type = type_of(base);
    Part part = random_part(dice_, type.shape);
    const ValueType written{type.dtype, part.shape};
    const int64_t origin = dice_.between(0, 3);
    Placement read = part.placement;
    if (origin == 1) read = {row_major_strides(part.shape), 0};
    const NodeId source = origin < 2 ? add({Op::View, written, {base}, read}) : value(written);
    std::vector<NodeId> operands = {base, dice_.percent(50) ? cast(elementwise(source), type.dtype) : source};
    if (element_count(part.shape) > 0 && dice_.percent(40)) {
      const auto [least, greatest] = affine_range(part.placement.strides, part.placement.offset, part.shape);
      const int64_t room = least + element_count(type.shape) - 1 - greatest;
      part.placement.offset -= least;
      const NodeId shift = parameter(DType::I64);
      operands.push_back(room >= kLargestInput ? shift : binary(Op::Min, shift, constant(DType::I64, room)));
    }
    const NodeId result = add({Op::Update, type, operands, part.placement});
    return dice_.percent(35) ? update(result) : result;
  }

  NodeId concatenate(NodeId first) {
    const ValueType piece = type_of(first);
    if (piece.shape.empty() || element_count(piece.shape) > limit_) throw Incomparable{};
    const int64_t axis = dice_.between(0, std::ssize(piece.shape) - 1);
    std::vector<NodeId> pieces = {first};
    ValueType type = piece;
    for (int64_t more = dice_.between(1, 3); more > 0; --more) {
      ValueType next = piece;
      next.shape[axis] = dice_.between(0, piece.shape[axis] + 1);
      type.shape[axis] += next.shape[axis];
      pieces.push_back(value(next));
    }
    Placement placement{row_major_strides(type.shape), 0};
    NodeId result = add({Op::Blank, type});
    for (const NodeId id : pieces) {
      result = add({Op::Update, type, {result, id}, placement});
      placement.offset += type_of(id).shape[axis] * placement.strides[axis];
    }
    return result;
  }

  /// A gather from `id` or a scatter into it.
  NodeId index(NodeId id) {
    const Shape whole = type_of(id).shape;
    if (whole.empty()) throw Incomparable{};
    Indexing indexing{static_cast<int>(dice_.between(0, std::ssize(whole) - 1))};
    Shape shape = whole;
    for (Size& size : shape) size = dice_.percent(80) ? size : Size(dice_.between(std::min<int64_t>(size, 1), size));
    shape[indexing.axis] = dice_.between(dice_.percent(3) ? 0 : 1, whole[indexing.axis] + 2);
    const ValueType type{dice_.among({DType::I32, DType::I64}), shape};
    NodeId indices = value(type);
    if (dice_.percent(50)) {
      indices = add({Op::Abs, type, {indices}});
      indices = binary(Op::Rem, indices, constant(type.dtype, whole[indexing.axis] + 1));
    }
    if (dice_.percent(50)) return add({Op::Gather, {type_of(id).dtype, shape}, {id, indices}, indexing});
    indexing.aggregate = static_cast<Aggregate>(dice_.between(0, static_cast<int>(Aggregate::Assign)));
    if (indexing.aggregate != Aggregate::Assign) id = within(info(combiner(indexing.aggregate)).domain, id);
    return add({Op::Scatter, type_of(id), {id, indices, value({type_of(id).dtype, shape})}, indexing});
  }

  NodeId contract(const Form& form, NodeId first) {
    first = within(info(combiner(form.contraction.aggregate)).domain, first);
    const DType dtype = type_of(first).dtype;
    std::vector<NodeId> operands = {first};
    if (form.operands.size() == 2) operands.push_back(value({dtype, form.operands[1]}));
    if (form.operands.size() == 2 && (dtype == DType::F32 || dtype == DType::I32) && dice_.percent(40)) {
      const auto narrow_type = [&] {
        return is_float(dtype) ? dice_.among({DType::BF16, DType::BF16, DType::F16})
                               : dice_.among({DType::I8, DType::U8});
      };
      const DType usual = narrow_type();
      for (NodeId& operand : operands) {
        const ValueType type{dice_.percent(75) ? usual : narrow_type(), type_of(operand).shape};
        if (dice_.percent(90)) operand = dice_.percent(50) ? input(type) : cast(operand, type.dtype);
      }
    }
    return add({Op::Contract, {dtype, form.result}, operands, form.contraction});
  }

  NodeId contract(const Form& form) {
    return contract(form, value({dice_.percent(60) ? DType::F32 : any_type(), form.operands[0]}));
  }

  Dice dice_;
  int64_t limit_ = 0;  ///< Roughly the most elements that a value may have.
  Graph graph_;
  std::vector<Bounds> bounds_;
  std::vector<NodeId> results_;
};

}  // namespace

Graph random_graph(uint64_t seed) { return Generator(seed).generate(); }

}  // namespace tenun::test
