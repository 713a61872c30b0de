#include "frontend/python/tile.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "frontend/python/gil.h"
#include "frontend/tile/program.h"
#include "record/traced_function.h"

namespace nb = nanobind;

namespace tenun {
namespace {

// An array crosses as the name of its type, its shape and its bytes. One without bytes asks for no more than the
// results' types.
using GivenBytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Given = std::tuple<std::string, std::vector<int64_t>, std::optional<GivenBytes>>;
using Bytes = nb::ndarray<uint8_t, nb::numpy, nb::ndim<1>>;
using Result = std::tuple<std::string_view, std::vector<int64_t>, std::optional<Bytes>>;
using PythonArgument = std::variant<bool, int64_t, double, Given>;

HostArray to_array(const Given& given) {
  const auto& [name, integers, bytes] = given;
  const Shape shape = to_sizes(integers);
  for (const DType dtype : kDTypes) {
    if (to_text(dtype) != name) continue;
    if (!bytes) return {{dtype, shape}};
    if (ValueType{dtype, shape}.bytes() == static_cast<int64_t>(bytes->size())) {
      return {{dtype, shape}, reinterpret_cast<const std::byte*>(bytes->data())};
    }
  }
  throw InternalError("the bytes are no {}{}", name, shape);
}

Scalar to_number(const PythonArgument& number) {
  if (const auto* real = std::get_if<double>(&number)) return Scalar::from_double(DType::F64, *real);
  if (const auto* truth = std::get_if<bool>(&number)) return Scalar::from_integer(DType::Bool, *truth ? 1 : 0);
  return Scalar::from_integer(DType::I64, std::get<int64_t>(number));
}

Result to_python(const HostArray& array) {
  Result result{to_text(array.type.dtype), to_integers(array.type.shape), std::nullopt};
  if (!array.owner) return result;
  using Owner = std::shared_ptr<const void>;
  const nb::capsule owner(new Owner(array.owner), [](void* held) noexcept { delete static_cast<Owner*>(held); });
  // Nothing else sees a result's elements, so its new holder may write them.
  std::get<2>(result) = Bytes(const_cast<std::byte*>(array.data), {array.bytes().size()}, owner);
  return result;
}

std::vector<HostArray> types_of(std::span<const HostArray> arrays, const TracedFunction::Body& body) {
  Trace::Folded folded;
  const Trace unfinished(folded);
  std::vector<Tensor> tensors;
  for (const HostArray& array : arrays)
    tensors.push_back(Trace::argument(std::make_shared<ConcreteValue>(ConcreteValue{array}), array.type.shape));
  std::vector<HostArray> results;
  for (const Tensor& result : body(tensors)) results.push_back({result.type()});
  return results;
}

class HostProgram {
 public:
  explicit HostProgram(std::string source) : program_(std::move(source)) {}

  std::vector<Result> run(const std::vector<PythonArgument>& given,
                          const std::vector<std::vector<int64_t>>& positions) {
    std::vector<tile::Argument> arguments;
    std::vector<HostArray> arrays;
    std::vector<int64_t> variant{std::ssize(given)};
    bool has_bytes = true;
    for (const PythonArgument& argument : given) {
      if (const auto* array = std::get_if<Given>(&argument)) {
        arguments.emplace_back();
        arrays.push_back(to_array(*array));
        has_bytes = has_bytes && std::get<2>(*array).has_value();
        variant.push_back(-1);
      } else {
        const Scalar number = std::get<Scalar>(arguments.emplace_back(to_number(argument)));
        variant.insert(variant.end(), {static_cast<int64_t>(number.dtype), static_cast<int64_t>(number.bits)});
      }
    }
    for (const std::vector<int64_t>& list : positions) {
      variant.push_back(std::ssize(list));
      variant.insert(variant.end(), list.begin(), list.end());
    }
    const auto body = [&](std::span<const Tensor> tensors) {
      std::vector<tile::Argument> all = arguments;
      for (auto tensor = tensors.begin(); tile::Argument & argument : all) {
        if (std::holds_alternative<Tensor>(argument)) argument = *tensor++;
      }
      return program_(all, tile::paired(positions));
    };
    std::vector<HostArray> computed;
    {
      const WithoutGil released;
      computed = has_bytes ? compute(std::move(variant), arrays, body) : types_of(arrays, body);
    }
    std::vector<Result> results;
    for (const HostArray& array : computed) results.push_back(to_python(array));
    return results;
  }

 private:
  std::vector<HostArray> compute(std::vector<int64_t> variant, std::span<const HostArray> arrays,
                                 const TracedFunction::Body& body) {
    std::vector<ConcreteValue> values;
    values.reserve(arrays.size());
    for (const HostArray& array : arrays) values.push_back({array});
    std::vector<HostArray> results;
    for (ConcreteValue& result : traces_.call(std::move(variant), values, body, {}, TracedFunction::Destination::Host))
      results.push_back(std::move(result.host));
    return results;
  }

  tile::Program program_;
  TracedFunction traces_;
};

void translate_mistake(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const tile::Mistake& mistake) {
    PyErr_SetString(PyExc_ValueError, mistake.what());
  }
}

}  // namespace

void bind_tile(nb::module_& core) {
  nb::register_exception_translator(translate_mistake);
  nb::class_<HostProgram>(core, "TileProgram").def(nb::init<std::string>()).def("run", &HostProgram::run);
}

}  // namespace tenun
