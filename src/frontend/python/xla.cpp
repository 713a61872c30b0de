#include "frontend/python/xla.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <future>
#include <utility>

#include "device/xla/client.h"
#include "frontend/python/gil.h"
#include "platform/error.h"
#include "platform/mutex.h"
#include "platform/system.h"

namespace nb = nanobind;

namespace tenun {
namespace {

using xla::Handle;

void stand_aside(const std::function<void()>& wait) {
  if (!nb::is_alive() || !has_gil()) return wait();
  const WithoutGil released;
  wait();
}

/// A handle may be dropped where the GIL cannot be waited for. Its object then joins a list, until the next call.
struct Held {
  nb::object object;
  Held* next = nullptr;
};

std::atomic<Held*> dropped = nullptr;

Handle hold(nb::object object) {
  return std::shared_ptr<Held>(new Held{std::move(object)}, [](Held* held) {
    while (!dropped.compare_exchange_weak(held->next, held)) continue;
  });
}

const nb::object& object_of(const Handle& handle) { return static_cast<Held*>(handle.get())->object; }

/// The caller may hold the recorder's lock, so nothing of the user's may run meanwhile that could want it too.
/// Hence the collector rests, and the work has a thread of its own, where Python runs no signal's handler.
void in_python(const std::function<void()>& work) {
  if (!nb::is_alive()) throw DeviceError("the xla device needs Python, which has ended");
  const auto run = [&] {
    const WithGil lock;
    const auto resume = [was_on = PyGC_Disable()](void* /*none*/) { std::ignore = was_on != 0 && PyGC_Enable() != 0; };
    const std::shared_ptr<void> pause(nullptr, resume);
    for (Held* held = dropped.exchange(nullptr); held != nullptr;) delete std::exchange(held, held->next);
    try {
      work();
    } catch (const nb::python_error& error) {
      const std::string message = nb::str(error.value()).c_str();
      if (error.matches(PyExc_MemoryError)) throw OutOfMemoryError("{}", message);
      throw DeviceError("{}", message);
    }
  };
  // Once Python is ending, it gives the GIL only to the thread that ends it.
  if (Py_IsInitialized() == 0) return run();
  stand_aside([&] { std::async(std::launch::async, run).get(); });
}

nb::object lend(const std::byte* bytes, size_t size, int access) {
  return nb::steal(PyMemoryView_FromMemory(const_cast<char*>(reinterpret_cast<const char*>(bytes)), size, access));
}

nb::list clients() { return nb::cast<nb::list>(nb::module_::import_("tenun._xla").attr("clients")()); }

DeviceInfo describe(nb::handle client) {
  return {nb::cast<std::string>(client.attr("description")),
          nb::cast<std::string>(client.attr("driver")),
          nb::cast<std::optional<size_t>>(client.attr("memory_bytes")).value_or(physical_memory()),
          nb::cast<bool>(client.attr("is_hardware")),
          {.has_f64 = nb::cast<bool>(client.attr("has_f64"))}};
}

class PythonClient final : public xla::Client {
 public:
  explicit PythonClient(size_t index) {
    in_python([&] {
      client_ = hold(clients()[index]);
      info_ = describe(object_of(client_));
      fingerprint_ = nb::cast<std::string>(call("fingerprint"));
      precision_ = static_cast<ProductPrecision>(nb::cast<int>(object_of(client_).attr("precision")));
    });
  }

  const DeviceInfo& info() const override { return info_; }
  const std::string& fingerprint() const override { return fingerprint_; }
  ProductPrecision precision() const override { return precision_; }

  Handle upload(const ValueType& type, std::span<const std::byte> bytes) override {
    Handle array;
    in_python([&] {
      array = hold(
          call("upload", lend(bytes.data(), bytes.size(), PyBUF_READ), to_text(type.dtype), to_integers(type.shape)));
    });
    return array;
  }

  void download(std::span<std::byte> to, const Handle& array, size_t offset) override {
    in_python([&] { call("download", lend(to.data(), to.size(), PyBUF_WRITE), object_of(array), offset); });
  }

  xla::Compiled compile(const std::string& module) override {
    return measured([&] { return call("compile", module); });
  }

  std::string save(const Handle& executable) override {
    std::string binary;
    in_python([&] {
      const auto bytes = nb::cast<nb::bytes>(call("save", object_of(executable)));
      binary.assign(bytes.c_str(), bytes.size());
    });
    return binary;
  }

  xla::Compiled load(std::string_view binary) override {
    return measured([&] { return call("load", nb::bytes(binary.data(), binary.size())); });
  }

  std::vector<Handle> execute(const Handle& executable, std::span<const Handle> arguments) override {
    std::vector<Handle> results;
    in_python([&] {
      nb::list arrays;
      for (const Handle& argument : arguments) arrays.append(object_of(argument));
      for (const nb::handle result : call("execute", object_of(executable), arrays)) {
        results.push_back(hold(nb::borrow(result)));
      }
    });
    return results;
  }

  void wait(const Handle& array) override {
    in_python([&] { call("wait", object_of(array)); });
  }

 private:
  template <typename... Args>
  nb::object call(const char* method, const Args&... arguments) const {
    return object_of(client_).attr(method)(arguments...);
  }

  xla::Compiled measured(const std::function<nb::object()>& make) const {
    xla::Compiled compiled;
    in_python([&] {
      compiled.executable = hold(make());
      compiled.bytes = nb::cast<size_t>(call("bytes_needed", object_of(compiled.executable)));
    });
    return compiled;
  }

  Handle client_;
  std::string fingerprint_;
  DeviceInfo info_;
  ProductPrecision precision_ = ProductPrecision::Highest;
};

std::vector<DeviceInfo> list() {
  std::vector<DeviceInfo> devices;
  in_python([&] {
    for (const nb::handle client : clients()) devices.push_back(describe(client));
  });
  return devices;
}

}  // namespace

void offer_xla() {
  set_stand_aside(stand_aside);
  xla::set_provider(
      {list, [](size_t index) -> std::unique_ptr<xla::Client> { return std::make_unique<PythonClient>(index); }});
}

}  // namespace tenun
