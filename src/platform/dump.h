#pragma once

#include <string_view>

namespace tenun {

/// Whether TENUN_DUMP names a folder for the compiler to show its work in.
bool dumping();

/// Writes a file in that folder. Throws UsageError if it cannot.
void dump(std::string_view name, std::string_view content);

}  // namespace tenun
