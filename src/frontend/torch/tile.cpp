// Records a Tile function, or a derivative of one, among the device's operators. Python tells autograd about it.

#include <torch/library.h>

#include "frontend/tile/program.h"
#include "frontend/torch/errors.h"
#include "frontend/torch/scope.h"
#include "frontend/torch/storage.h"

namespace tenun::bridge {
namespace {

Scalar to_number(const at::Scalar& number) {
  if (number.isFloatingPoint()) return Scalar::from_double(DType::F64, number.toDouble());
  return Scalar::from_integer(number.isBoolean() ? DType::Bool : DType::I64, number.toLong());
}

/// Each absent tensor stands for the next of the `numbers`. Parsing takes less time than recording, so nothing is kept.
std::vector<at::Tensor> record_tile(std::string source, const c10::List<std::optional<at::Tensor>>& tensors,
                                    at::ArrayRef<at::Scalar> numbers,
                                    const std::vector<std::vector<int64_t>>& positions) {
  std::vector<at::Tensor> results;
  with_torch_errors([&] {
    const OperatorScope scope("tile");
    std::vector<tile::Argument> arguments;
    for (size_t number = 0; const std::optional<at::Tensor>& tensor : tensors.vec()) {
      arguments.push_back(tensor ? tile::Argument(read(*tensor)) : to_number(numbers.at(number++)));
    }
    try {
      for (const Tensor& result : tile::Program(std::move(source))(arguments, tile::paired(positions))) {
        results.push_back(wrap(result));
      }
    } catch (const tile::Mistake& mistake) {
      C10_THROW_ERROR(ValueError, mistake.what());
    }
  });
  return results;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(tenun, library) {
  library.def("tile(str source, Tensor?[] tensors, Scalar[] numbers, int[][] positions) -> Tensor[]", record_tile);
}

}  // namespace tenun::bridge
