#include "frontend/python/onnx.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "frontend/onnx/refusal.h"
#include "frontend/python/gil.h"
#include "tenun/onnx.h"

namespace nb = nanobind;

namespace tenun {
namespace {

using onnx::DeviceArray;
using onnx::Session;
using Seed = std::optional<uint64_t>;

// An array crosses as its element type, its shape and its bytes, since NumPy's interfaces lack some of the types.
using Packed =
    std::tuple<int, std::vector<int64_t>, nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>>;
using Bytes = nb::ndarray<uint8_t, nb::numpy, nb::ndim<1>>;
using Result = std::tuple<int, std::vector<int64_t>, Bytes>;

Result to_python(onnx::Array array) {
  using Owner = std::shared_ptr<const void>;
  const nb::capsule owner(new Owner(std::move(array.owner)),
                          [](void* held) noexcept { delete static_cast<Owner*>(held); });
  // Nothing else sees a result's elements, so its new holder may write them.
  return {static_cast<int>(array.type), std::move(array.shape),
          Bytes(const_cast<std::byte*>(array.bytes.data()), {array.bytes.size()}, owner)};
}

onnx::Array from_python(const Packed& packed) {
  const auto& [type, shape, bytes] = packed;
  return {static_cast<onnx::ElementType>(type), shape, std::as_bytes(std::span(bytes.data(), bytes.size()))};
}

/// The result refers to `poll` and `options`.
onnx::RunOptions run_options(std::vector<std::string> outputs, const nb::callable& poll, const nb::object& options) {
  const auto call_poll = [&] {
    const WithGil held;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    poll();
  };
  // Unlike `poll`, it runs no Python code, and so no signal's handler.
  const auto is_terminated = [&] {
    if (options.is_none()) return false;
    const WithGil held;
    return static_cast<bool>(nb::bool_(options.attr("terminate")));
  };
  return {std::move(outputs), call_poll, is_terminated};
}

std::vector<Result> run(const Session& session, const std::map<std::string, Packed>& feeds,
                        std::vector<std::string> outputs, const nb::callable& poll, const nb::object& options) {
  std::map<std::string, onnx::Array> arrays;
  for (const auto& [name, feed] : feeds) arrays[name] = from_python(feed);
  std::vector<onnx::Array> given;
  {
    const WithoutGil released;
    given = session.run(arrays, run_options(std::move(outputs), poll, options));
  }
  std::vector<Result> results;
  results.reserve(given.size());
  for (onnx::Array& array : given) results.push_back(to_python(std::move(array)));
  return results;
}

std::vector<DeviceArray> run_on_device(const Session& session,
                                       const std::map<std::string, std::variant<Packed, DeviceArray>>& feeds,
                                       std::vector<std::string> outputs, const nb::callable& poll,
                                       const nb::object& options) {
  std::map<std::string, onnx::Feed> arrays;
  for (const auto& [name, feed] : feeds) {
    const Packed* packed = std::get_if<Packed>(&feed);
    arrays[name] = packed != nullptr ? onnx::Feed(from_python(*packed)) : std::get<DeviceArray>(feed);
  }
  const WithoutGil released;
  return session.run_on_device(arrays, run_options(std::move(outputs), poll, options));
}

DeviceArray upload(const Packed& packed) {
  const onnx::Array array = from_python(packed);
  const WithoutGil released;
  return DeviceArray(array);
}

Result download(const DeviceArray& on_device) {
  onnx::Array array;
  {
    const WithoutGil released;
    array = on_device.download();
  }
  return to_python(std::move(array));
}

}  // namespace

void bind_onnx(nb::module_& core) {
  using namespace onnx;
  const nb::exception<Refusal> refusal(core, "OnnxRefusal", PyExc_RuntimeError);
  nb::class_<Dimension>(core, "OnnxDimension").def_ro("size", &Dimension::size).def_ro("name", &Dimension::name);
  nb::class_<ValueInfo>(core, "OnnxValueInfo")
      .def_ro("name", &ValueInfo::name)
      .def_ro("type_name", &ValueInfo::type_name)
      .def_prop_ro("type", [](const ValueInfo& info) { return static_cast<int>(info.type); })
      .def_ro("shape", &ValueInfo::shape);
  nb::class_<Metadata>(core, "OnnxMetadata")
      .def_ro("producer_name", &Metadata::producer_name)
      .def_ro("graph_name", &Metadata::graph_name)
      .def_ro("graph_description", &Metadata::graph_description)
      .def_ro("domain", &Metadata::domain)
      .def_ro("description", &Metadata::description)
      .def_ro("version", &Metadata::version)
      .def_ro("custom", &Metadata::custom)
      .def_ro("weight_types", &Metadata::weight_types);
  nb::class_<DeviceArray>(core, "OnnxDeviceArray")
      .def_static("upload", upload)
      .def_prop_ro("type", [](const DeviceArray& array) { return static_cast<int>(array.type()); })
      .def_prop_ro("shape", &DeviceArray::shape)
      .def("download", download);
  nb::class_<Session>(core, "OnnxSession")
      .def_static(
          "from_file",
          [](const std::filesystem::path& file, int threads, Seed seed) { return Session(file, {threads, seed}); },
          nb::arg(), nb::arg(), nb::arg().none(), nb::call_guard<WithoutGil>())
      .def_static(
          "from_bytes",
          [](const nb::bytes& bytes, int threads, Seed seed) {
            const std::span content(static_cast<const std::byte*>(bytes.data()), bytes.size());
            const WithoutGil released;
            return Session::from_bytes(content, {threads, seed});
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def_prop_ro("inputs", &Session::inputs)
      .def_prop_ro("optional_inputs", &Session::optional_inputs)
      .def_prop_ro("outputs", &Session::outputs)
      .def_prop_ro("metadata", &Session::metadata)
      .def_prop_ro("external_files", &Session::external_files)
      .def("run", run, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("run_on_device", run_on_device, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace tenun
