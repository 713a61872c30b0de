#include "ops/einsum.h"

#include <algorithm>
#include <map>
#include <string>

#include "ops/arithmetic.h"
#include "ops/primitives.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

/// A letter, or for a dimension within an ellipsis its distance from the end of that, which is negative.
using Labels = std::vector<int>;
using LabelSizes = std::map<int, Size>;

struct Labelled {
  Tensor value;
  Labels labels;
};

int letters_in(std::string_view term) { return static_cast<int>(term.size() - std::ranges::count(term, '.')); }

Labels parse_term(std::string_view term, int elided) {
  Labels labels;
  for (bool seen_ellipsis = false; !term.empty(); term.remove_prefix(1)) {
    if (term.starts_with("...") && !seen_ellipsis) {
      for (int label = -elided; label < 0; ++label) labels.push_back(label);
      term.remove_prefix(2);
      seen_ellipsis = true;
    } else if ((term[0] | ' ') >= 'a' && (term[0] | ' ') <= 'z') {
      labels.push_back(term[0]);
    } else {
      throw UsageError("einsum: a term may hold only letters and one ellipsis");
    }
  }
  return labels;
}

/// Sums the product of one or two factors over all labels but `kept`.
Labelled contract(const std::vector<Labelled>& factors, const Labels& kept, const LabelSizes& sizes) {
  Labels indices = kept;
  Contraction contraction;
  for (const Labelled& factor : factors) {
    for (const int label : factor.labels) {
      if (std::ranges::count(indices, label) > 0) continue;
      indices.push_back(label);
      contraction.reduced.push_back(sizes.at(label));
    }
  }
  for (const auto& [value, labels] : factors) {
    std::vector<Affine>& map = contraction.maps.emplace_back();
    for (int dim = 0; dim < value.rank(); ++dim) {
      Affine& position = map.emplace_back(Affine{Sizes(indices.size())});
      position.coefficients[std::ranges::find(indices, labels[dim]) - indices.begin()] = value.dim(dim) == 1 ? 0 : 1;
    }
  }
  Shape shape;
  for (const int label : kept) shape.push_back(sizes.at(label));
  return {factors.size() == 1 ? prim::contract(shape, contraction, widen(factors[0].value))
                              : prim::contract(shape, contraction, factors[0].value, factors[1].value),
          kept};
}

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  std::string compact(equation);
  std::erase(compact, ' ');
  const size_t arrow = compact.find("->");
  std::string_view terms = std::string_view(compact).substr(0, arrow);
  if (std::ranges::count(terms, ',') + 1 != std::ssize(operands)) {
    throw UsageError("einsum: the equation needs a term for each of {} operands", operands.size());
  }
  std::vector<Labelled> factors;
  LabelSizes sizes;
  std::map<int, int64_t> uses;
  for (const Tensor& operand : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const Labels labels = parse_term(term, operand.rank() - letters_in(term));
    if (std::ssize(labels) != operand.rank())
      throw UsageError("einsum: term {} does not fit {}", factors.size(), operand);
    for (int dim = 0; dim < operand.rank(); ++dim) {
      Size& size = sizes.try_emplace(labels[dim], 1).first->second;
      if (size == 1) size = operand.dim(dim);
      if (operand.dim(dim) != 1 && operand.dim(dim) != size) {
        throw UsageError("einsum: dimension {} of {} must have the size {}", dim, operand, size);
      }
      ++uses[labels[dim]];
    }
    factors.push_back({operand, labels});
  }

  Labels result;
  if (arrow != std::string::npos) {
    result = parse_term(std::string_view(compact).substr(arrow + 2), sizes.empty() ? 0 : -sizes.begin()->first);
  } else {
    for (const auto& [label, count] : uses) {
      if (label < 0 || count == 1) result.push_back(label);
    }
  }
  for (const int label : result) {
    if (!sizes.contains(label) || std::ranges::count(result, label) > 1) {
      throw UsageError("einsum: each letter of the result must be one of an operand, and stand once");
    }
    ++uses[label];
  }

  Labelled total = factors[0];
  for (const int label : total.labels) --uses[label];
  for (size_t next = 1; next + 1 < factors.size(); ++next) {
    for (const int label : factors[next].labels) --uses[label];
    Labels kept;
    for (const auto& [label, count] : uses) {
      const auto has = [wanted = label](const Labelled& factor) {
        return std::ranges::count(factor.labels, wanted) > 0;
      };
      if (count > 0 && (has(total) || has(factors[next]))) kept.push_back(label);
    }
    total = contract({total, factors[next]}, kept, sizes);
  }
  return contract(factors.size() == 1 ? factors : std::vector{total, factors.back()}, result, sizes).value;
}

}  // namespace tenun::ops
