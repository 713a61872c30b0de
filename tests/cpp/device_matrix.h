#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>
#include <vector>

#include "execute/backend.h"

namespace tenun::test {

/// Opens a device by its name, or `interpreter` for a GPU with every ability. Each suffix such as `/no-f64` changes
/// the abilities that kernels are shaped for, and `/candidate2` takes other schedules than the first.
std::unique_ptr<Backend> open_variant(std::string_view variant);

/// A variant of a device, and how many random graphs a quick run gives it.
struct Variant {
  std::string name;
  uint64_t graphs = 0;
};

/// The variants that TENUN_DEVICE lists, apart by commas. By default, all of this machine's devices and the
/// interpreter, each as it is and with abilities switched off.
std::vector<Variant> all_variants();
/// By default, only this machine's devices as they are.
std::vector<Variant> plain_variants();

/// A test that runs on each variant.
class DeviceTest : public testing::TestWithParam<Variant> {
 protected:
  static Backend& backend();
};

std::string variant_name(const testing::TestParamInfo<Variant>& info);
void PrintTo(const Variant& variant, std::ostream* stream);

}  // namespace tenun::test
