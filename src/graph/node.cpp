#include "graph/node.h"

#include "graph/graph.h"
#include "graph/symbol_table.h"
#include "platform/error.h"
#include "platform/overflow.h"

namespace tenun {
namespace {

struct WordWriter {
  std::vector<int64_t>& words;

  void size(Size number) const {
    // The mark is followed by an expression's number, or by -1 where it stands for itself.
    constexpr int64_t kMark = INT64_MIN;
    words.push_back(number.is_symbolic() ? kMark : number.present());
    if (words.back() == kMark) words.push_back(number.is_symbolic() ? number.expression()->number : -1);
  }

  void list(const auto& numbers) const {
    words.push_back(std::ssize(numbers));
    for (const Size number : numbers) size(number);
  }

  void operator()(std::monostate /*none*/) const {}
  void operator()(const Slot& slot) const { words.push_back(2 * slot.slot + (slot.donated ? 1 : 0)); }
  void operator()(const Scalar& value) const { words.push_back(static_cast<int64_t>(value.bits)); }
  void operator()(const Placement& placement) const {
    list(placement.strides);
    size(placement.offset);
  }
  void operator()(const Padding& padding) const {
    list(padding.before);
    (*this)(padding.fill);
  }
  void operator()(const Indexing& indexing) const {
    words.insert(words.end(), {indexing.axis, static_cast<int64_t>(indexing.aggregate), indexing.is_unique ? 1 : 0});
  }
  void operator()(const Sorting& sorting) const {
    words.insert(words.end(), {sorting.descending ? 1 : 0, static_cast<int64_t>(sorting.method)});
  }
  void operator()(const Composite& composite) const {
    words.insert(words.end(),
                 {static_cast<int64_t>(composite.function), composite.result, std::ssize(composite.options)});
    words.insert(words.end(), composite.options.begin(), composite.options.end());
  }
  void operator()(const Loop& loop) const {
    const auto [low, high] = loop.body->digest;
    words.insert(words.end(), {static_cast<int64_t>(low), static_cast<int64_t>(high), loop.carried, loop.sliced,
                               loop.reverse ? 1 : 0, loop.result});
    size(loop.trips);
  }
  void operator()(const Contraction& contraction) const {
    words.insert(words.end(), {static_cast<int64_t>(contraction.aggregate), int64_t{contraction.allows_tf32}});
    list(contraction.reduced);
    for (const auto& map : contraction.maps) {
      words.push_back(std::ssize(map));
      for (const Affine& affine : map) {
        list(affine.coefficients);
        size(affine.offset);
      }
    }
  }
};

}  // namespace

std::string to_text(const ValueType& type) { return text("{}{}", type.dtype, type.shape); }

std::string_view to_text(Sorting::Method method) {
  constexpr std::array<std::string_view, 4> kNames = {"any", "radix", "merge", "partition"};
  return kNames[static_cast<int>(method)];
}

std::string_view to_text(Composite::Function function) {
  constexpr std::array<std::string_view, 7> kNames = {
      "attention", "attention_gradient", "lu", "cholesky", "qr", "solve", "reflect"};
  return kNames[static_cast<int>(function)];
}

Shape index_extents(const Node& contraction) {
  const Shape& reduced = contraction.get<Contraction>().reduced;
  Shape extents;
  extents.reserve(contraction.shape().size() + reduced.size());
  extents.assign(contraction.shape().begin(), contraction.shape().end());
  extents.insert(extents.end(), reduced.begin(), reduced.end());
  return extents;
}

ValueType result_type(const Loop& loop) {
  const Graph& body = loop.body->graph;
  ValueType type = body[body.outputs[loop.result]].type;
  if (loop.result >= loop.carried) type.shape.insert(type.shape.begin(), loop.trips);
  return type;
}

std::pair<Size, Size> affine_range(const Sizes& coefficients, Size offset, const Shape& shape) {
  Size least = offset;
  Size greatest = offset;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    Size& end = coefficients[dim] < 0 ? least : greatest;
    int64_t reach = 0;
    if (multiply_overflows(coefficients[dim].present(), shape[dim].present() - 1, reach) ||
        add_overflows(end.present(), reach, reach) || reach < -kMaxElements || reach > kMaxElements) {
      throw UsageError("the strides {} over the shape {} reach past 2^56 elements", coefficients, shape);
    }
    end += coefficients[dim] * (shape[dim] - 1);
  }
  return {least, greatest};
}

void append_words(const Node& node, std::vector<int64_t>& words) {
  words.push_back(static_cast<int64_t>(node.op) | static_cast<int64_t>(node.dtype()) << 8 |
                  std::ssize(node.operands) << 16);
  const WordWriter writer{words};
  writer.list(node.shape());
  writer.list(node.layout);
  std::visit(writer, node.attributes);
}

}  // namespace tenun
