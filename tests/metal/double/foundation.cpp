#include <unistd.h>

#include "runtime.h"

namespace tenun::metal {
namespace {

struct ErrorObject : Instance {
  static constexpr std::string_view kClass = "NSError";
  std::string description;
};

struct ProcessInfo : Instance {
  static constexpr std::string_view kClass = "NSProcessInfo";
};

Id string_with(Id /*class*/, const char* characters, uint64_t text_encoding) {
  constexpr uint64_t kUtf8 = 4;
  require(characters != nullptr && text_encoding == kUtf8, "takes UTF-8");
  return new_string(characters);
}

const char* utf8(Id self) { return as<String>(self).characters.c_str(); }
uint64_t count(Id self) { return as<Array>(self).members.size(); }

Id object_at(Id self, uint64_t index) {
  require(index < count(self), "is past the end");
  return as<Array>(self).members[index].get();
}

Id description(Id self) { return new_string(as<ErrorObject>(self).description); }
Id process_info(Id /*class*/) { return autoreleased(owned(ProcessInfo())); }
Id version_string(Id /*self*/) { return new_string("Version " + std::to_string(control().macos) + ".0"); }

bool is_at_least(Id /*self*/, SystemVersion version) {
  return std::pair(control().macos, int64_t{0}) >= std::pair(version.major_version, version.minor_version);
}

}  // namespace

Id new_string(std::string characters) {
  String string;
  string.characters = std::move(characters);
  return autoreleased(owned(std::move(string)));
}

Id new_error(std::string description) {
  ErrorObject error;
  error.description = std::move(description);
  return autoreleased(owned(std::move(error)));
}

void define_foundation() {
  define("+NSString", "stringWithCString:encoding:", string_with);
  define("NSString", "UTF8String", utf8);
  define("NSArray", "count", count);
  define("NSArray", "objectAtIndex:", object_at);
  define("NSError", "localizedDescription", description);
  define("+NSProcessInfo", "processInfo", process_info);
  define("NSProcessInfo", "operatingSystemVersionString", version_string);
  define("NSProcessInfo", "isOperatingSystemAtLeastVersion:", is_at_least);
}

extern "C" uint64_t NSPageSize() { return sysconf(_SC_PAGESIZE); }

}  // namespace tenun::metal
