#include "device/metal/api.h"

#include "platform/error.h"
#include "platform/library.h"
#include "platform/system.h"

namespace tenun::metal {
namespace {

constexpr uint64_t kUtf8Encoding = 4;

/// Other systems have only the tests' double, which is one library.
Library open(const char* path) {
  try {
    return {{path, "libmetal_double.so"}, ""};
  } catch (const DeviceError&) {
    throw DeviceError("Only macOS has Metal.");
  }
}

Api load() {
  const Library metal = open("/System/Library/Frameworks/Metal.framework/Metal");
  const Library foundation = open("/System/Library/Frameworks/Foundation.framework/Foundation");
  const Library runtime = open("/usr/lib/libobjc.A.dylib");
  // Without it, a program has no default device.
  open("/System/Library/Frameworks/CoreGraphics.framework/CoreGraphics");

  Api functions;
  metal.find(functions.copy_all_devices, "MTLCopyAllDevices");
  metal.find(functions.create_default_device, "MTLCreateSystemDefaultDevice");
  foundation.find(functions.page_bytes, "NSPageSize");
  runtime.find(functions.find_class, "objc_getClass");
  runtime.find(functions.push_pool, "objc_autoreleasePoolPush");
  runtime.find(functions.pop_pool, "objc_autoreleasePoolPop");
  Selector (*register_selector)(const char*) = nullptr;
  runtime.find(register_selector, "sel_registerName");
#define TENUN_FIND(name, spelling, ...)              \
  runtime.find(functions.name.send, "objc_msgSend"); \
  functions.name.selector = register_selector(spelling);
  TENUN_METAL_MESSAGES(TENUN_FIND)
#undef TENUN_FIND
  functions.forks = fork_count();
  return functions;
}

}  // namespace

const Api& api() {
  static const Api functions = load();
  return functions;
}

bool is_inherited() { return api().forks != fork_count(); }

void Release::operator()(Id object) const {
  if (is_inherited()) return;
  // An object may autorelease others as it is taken apart.
  const AutoreleasePool pool;
  api().release(object);
}

Id make_string(const std::string& characters) {
  return api().string_with(api().find_class("NSString"), characters.c_str(), kUtf8Encoding);
}

std::string read_string(Id string) { return string == nullptr ? "" : api().utf8(string); }

std::string read_error(Id error) {
  return error == nullptr ? "no reason given" : read_string(api().description(error));
}

}  // namespace tenun::metal
