#include "graph/node.h"

#include "platform/error.h"

namespace tenun {
namespace {

struct WordWriter {
  std::vector<int64_t>& words;

  template <typename T>
  void list(const std::vector<T>& numbers) const {
    words.push_back(std::ssize(numbers));
    words.insert(words.end(), numbers.begin(), numbers.end());
  }

  void operator()(std::monostate /*none*/) const {}
  void operator()(const Slot& slot) const { words.push_back(2 * slot.slot + (slot.donated ? 1 : 0)); }
  void operator()(const Scalar& value) const { words.push_back(static_cast<int64_t>(value.bits)); }
  void operator()(const Placement& placement) const {
    list(placement.strides);
    words.push_back(placement.offset);
  }
  void operator()(const Padding& padding) const {
    list(padding.before);
    (*this)(padding.fill);
  }
  void operator()(const Indexing& indexing) const {
    words.insert(words.end(), {indexing.axis, static_cast<int64_t>(indexing.aggregate)});
  }
  void operator()(const Contraction& contraction) const {
    words.push_back(static_cast<int64_t>(contraction.aggregate));
    list(contraction.reduced);
    for (const auto& map : contraction.maps) {
      words.push_back(std::ssize(map));
      for (const Affine& affine : map) {
        list(affine.coefficients);
        words.push_back(affine.offset);
      }
    }
  }
};

}  // namespace

std::string to_text(const ValueType& type) { return text("{}{}", type.dtype, type.shape); }

Shape index_extents(const Node& contraction) {
  Shape extents = contraction.shape();
  const Shape& reduced = contraction.get<Contraction>().reduced;
  extents.insert(extents.end(), reduced.begin(), reduced.end());
  return extents;
}

std::pair<int64_t, int64_t> affine_range(const std::vector<int64_t>& coefficients, int64_t offset, const Shape& shape) {
  int64_t least = offset;
  int64_t greatest = offset;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    int64_t reach = 0;
    int64_t& end = coefficients[dim] < 0 ? least : greatest;
    if (__builtin_mul_overflow(coefficients[dim], shape[dim] - 1, &reach) || __builtin_add_overflow(end, reach, &end) ||
        end < -kMaxElements || end > kMaxElements) {
      throw UsageError("the strides {} over the shape {} reach past 2^56 elements", coefficients, shape);
    }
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
