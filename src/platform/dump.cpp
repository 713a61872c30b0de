#include "platform/dump.h"

#include <filesystem>
#include <fstream>

#include "platform/error.h"
#include "platform/files.h"
#include "platform/system.h"

namespace tenun {
namespace {

const std::optional<std::string>& folder() {
  static const std::optional<std::string> name = environment_variable("TENUN_DUMP");
  return name;
}

}  // namespace

bool dumping() { return folder().has_value(); }

void dump(std::string_view name, std::string_view content) {
  const std::filesystem::path path = path_from_utf8(folder().value_or(".")) / name;
  std::error_code ignored;  // The write below then fails.
  std::filesystem::create_directories(path.parent_path(), ignored);
  if (!(std::ofstream(path, std::ios::binary) << content << std::flush))
    throw UsageError("TENUN_DUMP: cannot write {}", to_utf8(path));
}

}  // namespace tenun
