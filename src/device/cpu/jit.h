#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace tenun {

/// Links an object file of the system's own format (ELF, Mach-O or COFF) into this process, and gives the address of
/// `entry`. The code is unloaded with the last copy of that.
std::shared_ptr<void> load_object(const std::string& entry, std::string_view object);

}  // namespace tenun
