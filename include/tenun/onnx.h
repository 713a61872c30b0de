#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

/// Runs ONNX models on the process's Tenun device. A feed that does not fit the model throws std::invalid_argument, and
/// any other failure a std::runtime_error or std::bad_alloc. The session stays usable after either.
namespace tenun::onnx {

/// The numbers are ONNX's own.
enum class ElementType : int {
  Float = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  Bool = 9,
  Float16 = 10,
  Double = 11,
  UInt32 = 12,
  UInt64 = 13,
  BFloat16 = 16,
};

template <typename T>
constexpr ElementType element_type() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8);
  using enum ElementType;
  if (std::is_same_v<T, bool>) return Bool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? Float : Double;
  if (std::is_signed_v<T>) return sizeof(T) == 1 ? Int8 : sizeof(T) == 2 ? Int16 : sizeof(T) == 4 ? Int32 : Int64;
  return sizeof(T) == 1 ? UInt8 : sizeof(T) == 2 ? UInt16 : sizeof(T) == 4 ? UInt32 : UInt64;
}

/// Elements in row-major order. Copies of an array share them.
struct Array {
  ElementType type = ElementType::Float;
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;
  /// Keeps `bytes` alive. A result has one, and a feed needs none.
  std::shared_ptr<const void> owner = nullptr;

  /// Refers to the elements of a vector, array or span, which must last until the run has returned.
  template <typename Range>
  static Array view(const Range& elements, std::vector<int64_t> shape) {
    return {element_type<typename Range::value_type>(), std::move(shape), std::as_bytes(std::span(elements))};
  }

  template <typename T>
  std::span<const T> values() const {
    if (type != element_type<T>()) throw std::invalid_argument("the array has elements of another type");
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
};

/// Elements that lie on the device, and never change. Copies share them, and they may outlive the session that made
/// them.
class DeviceArray {
 public:
  /// Uploads the elements.
  explicit DeviceArray(const Array& array);

  ElementType type() const;
  std::vector<int64_t> shape() const;
  Array download() const;

 private:
  friend class Session;
  struct Content;
  explicit DeviceArray(std::shared_ptr<const Content> content);

  std::shared_ptr<const Content> content_;
};

using Feed = std::variant<Array, DeviceArray>;

struct Dimension {
  std::optional<int64_t> size;  ///< None if it may be any.
  std::string name;             ///< Such as "batch", or empty.
};

/// An input or output, as the model declares it.
struct ValueInfo {
  std::string name;
  /// Such as "tensor(float)". Empty if the model does not say.
  std::string type_name;
  /// The type of its arrays. Integers of under 8 bits travel as Int8 or UInt8, and floats of up to 8 bits as Float16.
  ElementType type = ElementType::Float;
  std::optional<std::vector<Dimension>> shape;
};

struct Metadata {
  std::string producer_name;
  std::string graph_name;
  std::string graph_description;
  std::string domain;
  std::string description;
  int64_t version = 0;
  std::map<std::string, std::string> custom;
  /// The element types of its weights and constants, such as "float" and "int8".
  std::set<std::string> weight_types;
};

struct SessionOptions {
  /// The most threads of the CPU that a run uses. Zero is one for each core.
  int threads = 0;
  /// Of the random operators that have no seed of their own. Without one, each session draws other numbers.
  std::optional<uint64_t> seed = std::nullopt;
};

struct RunOptions {
  /// The outputs to give, in this order. Empty asks for all.
  std::vector<std::string> outputs = {};
  /// Called now and then while the host takes the turns of a long loop. What it throws ends the run.
  std::function<void()> poll = nullptr;
  /// Asked a few times a second during long work on the device. If it says yes, the run throws. It must not use Tenun.
  std::function<bool()> is_terminated = nullptr;
};

/// A loaded model. Copies share it, and any number of threads may run it.
class Session {
 public:
  /// The session keeps its own copy of the file and of its external data.
  explicit Session(const std::filesystem::path& file, const SessionOptions& options = {});
  /// From a file's content, which is copied. Such a model can have no external data.
  static Session from_bytes(std::span<const std::byte> bytes, const SessionOptions& options = {});

  const std::vector<ValueInfo>& inputs() const;
  /// The inputs that have a value in the model, which a feed may replace.
  const std::vector<ValueInfo>& optional_inputs() const;
  const std::vector<ValueInfo>& outputs() const;
  const Metadata& metadata() const;
  /// The files from which its external data was read.
  const std::vector<std::filesystem::path>& external_files() const;

  /// The first run with each set of shapes compiles kernels, or finds them on disk.
  std::vector<Array> run(const std::map<std::string, Array>& feeds, const RunOptions& options = {}) const;
  /// The same, but the results stay on the device. They feed a later run of any session with no transfer.
  std::vector<DeviceArray> run_on_device(const std::map<std::string, Feed>& feeds,
                                         const RunOptions& options = {}) const;

 private:
  class State;
  explicit Session(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

}  // namespace tenun::onnx
