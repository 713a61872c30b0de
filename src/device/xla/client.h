#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/driver.h"
#include "emit/stablehlo.h"

namespace tenun::xla {

/// An array or an executable of a client's. It may be dropped on any thread, and under any lock.
using Handle = std::shared_ptr<void>;

struct Compiled {
  Handle executable;
  size_t bytes = 0;  ///< That a run takes beside its arguments.
};

/// One device of PJRT. Each call throws OutOfMemoryError or DeviceError, and none overlaps another.
class Client {
 public:
  virtual ~Client() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual const std::string& fingerprint() const = 0;
  /// The least that the user allows for products of F32 values.
  virtual ProductPrecision precision() const = 0;

  virtual Handle upload(const ValueType& type, std::span<const std::byte> bytes) = 0;
  virtual void download(std::span<std::byte> to, const Handle& array, size_t offset) = 0;
  virtual Compiled compile(const std::string& module) = 0;
  /// An executable as bytes, and back. They serve any client with the same fingerprint.
  virtual std::string save(const Handle& executable) = 0;
  virtual Compiled load(std::string_view binary) = 0;
  /// May return before the results are ready. After an OutOfMemoryError, no argument has been overwritten.
  virtual std::vector<Handle> execute(const Handle& executable, std::span<const Handle> arguments) = 0;
  virtual void wait(const Handle& array) = 0;
};

/// What `Driver` is to the other devices. jaxlib's CPU platform can only be reached from Python, so Tenun's Python
/// module supplies this.
struct Provider {
  std::vector<DeviceInfo> (*list)();
  std::unique_ptr<Client> (*open)(size_t index);
};

inline constexpr std::string_view kName = "xla";

void set_provider(Provider provider);
/// Throws DeviceError in a program without Python.
const Provider& provider();

}  // namespace tenun::xla
