// Matrix products.

#include "frontend/torch/call.h"
#include "frontend/torch/numbers.h"
#include "ops/matmul.h"
#include "ops/movement.h"

namespace tenun::bridge {
namespace {

/// Each of PyTorch's products takes fixed ranks, and broadcasts no batch.
struct Product {
  std::string_view name;
  int first_rank;
  int second_rank;

  std::pair<Tensor, Tensor> factors(const Call& call, size_t position) const {
    const Tensor a = call.value(position);
    const Tensor b = call.value(position + 1);
    if (a.rank() != first_rank || b.rank() != second_rank || (first_rank == 3 && a.dim(0) != b.dim(0))) {
      throw UsageError("{}: cannot multiply {} by {}: it takes ranks {} and {}, and does not broadcast. Use matmul.",
                       name, a, b, first_rank, second_rank);
    }
    return {a, b};
  }
};

Kernel multiply(Product product) {
  return [product](Call& call) {
    const auto [a, b] = product.factors(call, 0);
    call.give(ops::matmul(product.name, a, b));
  };
}

/// The addend is the first argument, and the factors of both terms are the last two.
void give_added_product(Call& call, std::string_view name, const Tensor& a, const Tensor& b) {
  const auto factor = [&](size_t position) {
    return to_element(call[position].toScalar(), arithmetic_type(a.dtype()));
  };
  call.give(ops::add_matmul(name, call.value(0), a, b, factor(3), factor(4)));
}

Kernel multiply_add(Product product) {
  return [product](Call& call) {
    const auto [a, b] = product.factors(call, 1);
    give_added_product(call, product.name, a, b);
  };
}

/// The batch joins the dimension that is summed over.
void add_summed_products(Call& call) {
  const auto [a, b] = Product{"addbmm", 3, 3}.factors(call, 1);
  if (a.dim(2) != b.dim(1)) throw Unsupported();
  const Tensor rows = ops::flatten_from(ops::transpose(a, 0, 1), 1);
  const Tensor columns = ops::reshape(b, {rows.dim(1), b.dim(2)});
  give_added_product(call, "addbmm", rows, columns);
}

const Operators kOperators = {
    {"dot vdot", multiply({"dot", 1, 1})},
    {"mv", multiply({"mv", 2, 1})},
    {"mm", multiply({"mm", 2, 2})},
    {"bmm", multiply({"bmm", 3, 3})},
    {"addmv", multiply_add({"addmv", 2, 1})},
    {"addmm", multiply_add({"addmm", 2, 2})},
    {"baddbmm", multiply_add({"baddbmm", 3, 3})},
    {"addbmm", add_summed_products},
};

}  // namespace
}  // namespace tenun::bridge
