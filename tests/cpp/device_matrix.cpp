#include "device_matrix.h"

#ifndef _WIN32
#include <dlfcn.h>
#endif

#include <algorithm>
#include <bit>
#include <functional>
#include <map>
#include <mutex>
#include <sstream>

#include "backend/kernel/kernel_backend.h"
#include "backend/open.h"
#include "backend/xla/xla_backend.h"
#include "device/driver.h"
#include "device_runner.h"
#include "interpreter/interpreter.h"
#include "mach_o_device.h"
#include "platform/error.h"
#include "platform/system.h"

namespace tenun::test {
namespace {

const Target kAbleGpu = {.vector_registers = 32,
                         .has_fma = true,
                         .threads = 8192,
                         .level2_bytes = 0,
                         .group_threads = 256,
                         .shared_bytes = 48 << 10,
                         .subgroup_threads = 32,
                         .matmul_instructions = {half_mma(DType::F16), half_mma(DType::BF16), kTf32Mma}};

const std::map<std::string, std::function<void(Target&)>> kChanges = {
    {"neon", [](Target& target) { std::tie(target.vector_bytes, target.vector_registers) = std::pair(16, 32); }},
    {"avx2", [](Target& target) { std::tie(target.vector_bytes, target.vector_registers) = std::pair(32, 16); }},
    {"avx512", [](Target& target) { std::tie(target.vector_bytes, target.vector_registers) = std::pair(64, 32); }},
    {"dots",
     [](Target& target) {
       const int lanes = target.lanes(DType::F32);
       target.matmul_instructions = {bfloat16_dot(lanes), {DType::U8, DType::I8, DType::I32, 1, lanes, 4}};
     }},
    {"short-dots",
     [](Target& target) {
       target.matmul_instructions = {{DType::I16, DType::I16, DType::I32, 1, target.lanes(DType::I32), 2}};
     }},
    {"oblong-fragments",
     [](Target& target) {
       target.matmul_instructions = {{DType::F16, DType::F16, DType::F32, 32, 16, 16},
                                     {DType::BF16, DType::BF16, DType::F32, 16, 32, 32}};
     }},
    {"small-fragments",
     [](Target& target) {
       target.converts_f16 = true;
       target.matmul_instructions = {{DType::F16, DType::F16, DType::F32, 8, 8, 8}};
     }},
    {"intel",
     [](Target& target) {
       std::tie(target.vector_registers, target.subgroup_threads) = std::pair(16, 8);
       target.matmul_instructions = {half_dpas(DType::F16, 8), half_dpas(DType::BF16, 8)};
     }},
    {"async", [](Target& target) { target.has_async_copies = true; }},
    {"no-matmul-instructions", [](Target& target) { target.matmul_instructions.clear(); }},
    {"cores64", [](Target& target) { target.threads = 64; }},
    {"small-cache", [](Target& target) { std::tie(target.threads, target.level2_bytes) = std::pair(1, 1024); }},
    {"tiny-cache", [](Target& target) { std::tie(target.threads, target.level2_bytes) = std::pair(1, 32); }},
    {"subgroup8", [](Target& target) { target.subgroup_threads = 8; }},
    {"subgroup16", [](Target& target) { target.subgroup_threads = 16; }},
    {"subgroup64", [](Target& target) { target.subgroup_threads = 64; }},
    {"no-subgroups", [](Target& target) { target.subgroup_threads = 1; }},
    {"no-fma", [](Target& target) { target.has_fma = false; }},
    {"no-f64", [](Target& target) { target.has_f64 = false; }},
    {"no-i64", [](Target& target) { target.has_64_bit_integers = false; }},
    {"no-narrow", [](Target& target) { target.has_narrow_types = false; }},
    {"large", [](Target& target) { target.threads = 270'000; }},
    {"short-loops", [](Target& target) { target.max_iterations = 16; }},
    {"cramped",
     [](Target& target) {
       target.group_threads = 64;
       target.shared_bytes = 8 << 10;
       target.max_iterations = 400;
       target.max_arguments = 10;
       target.max_buffer_bytes = 16 << 10;
     }},
};

std::vector<std::string> split(std::string_view list, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream{std::string(list)};
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

std::unique_ptr<Device> open_real_or_emulated(const std::string& name) {
  return name == "mach-o" ? make_mach_o_device() : open_device(name);
}

/// `make test` installs a driver for all but CUDA and Metal, so only those may be missing.
bool is_expected(const Driver& driver) {
  try {
    return (driver.name != "cuda" && driver.name != "metal") || !driver.list().empty();
  } catch (const DeviceError&) {
    return false;
  }
}

/// `xla` is reached through Tenun's Python module. TENUN_TEST_PYTHON names the library of the interpreter to load it
/// in.
void start_python() {
#ifdef _WIN32
  throw UsageError("these tests cannot load Python on Windows");
#else
  const std::optional<std::string> library = environment_variable("TENUN_TEST_PYTHON");
  void* python = library ? dlopen(library->c_str(), RTLD_NOW | RTLD_GLOBAL) : nullptr;
  if (python == nullptr) throw UsageError("no Python to load: tests/conformance/test_xla.py runs these tests on xla");
  reinterpret_cast<void (*)(int)>(dlsym(python, "Py_InitializeEx"))(0);
  reinterpret_cast<int (*)(const char*)>(dlsym(python, "PyRun_SimpleString"))("import tenun");
  reinterpret_cast<void* (*)()>(dlsym(python, "PyEval_SaveThread"))();
#endif
}

std::unique_ptr<Backend> open_xla(std::span<const std::string> changes) {
  static std::once_flag started;
  std::call_once(started, start_python);
  std::unique_ptr<xla::Client> client = xla::provider().open(0);
  Target types = client->info().target;
  for (const std::string& change : changes) kChanges.at(change)(types);
  return make_xla_backend(std::move(client), types);
}

}  // namespace

std::unique_ptr<Backend> open_variant(std::string_view variant) {
  const std::vector<std::string> parts = split(variant, '/');
  if (parts[0] == "reference") return open_backend(parts[0]);
  if (parts[0] == xla::kName) return open_xla(std::span(parts).subspan(1));
  std::unique_ptr<Device> device = parts[0] == "interpreter" ? nullptr : open_real_or_emulated(parts[0]);
  KernelOptions options{.target = device ? device->target() : kAbleGpu, .candidate = 0};
  for (const std::string& change : std::span(parts).subspan(1)) {
    constexpr std::string_view kCandidate = "candidate";
    if (change.starts_with(kCandidate)) {
      options.candidate = std::stoull(change.substr(kCandidate.size()));
    } else if (constexpr std::string_view kWithout = "without-"; change.starts_with(kWithout)) {
      options.optimizations = Optimizations::without(change.substr(kWithout.size()));
    } else {
      kChanges.at(change)(*options.target);
    }
  }
  if (!device) {
    Target abilities = *options.target;
    abilities.max_buffer_bytes = kAbleGpu.max_buffer_bytes;  // Arenas can be split, and single values cannot.
    device = make_interpreter_device(abilities);
  }
  return make_kernel_backend(std::move(device), options);
}

std::vector<Variant> plain_variants() {
  std::vector<Variant> variants;
  if (const std::optional<std::string> chosen = environment_variable("TENUN_DEVICE")) {
    for (const std::string& name : split(*chosen, ',')) variants.push_back({name, 100});
    return variants;
  }
  for (const Driver& driver : drivers()) {
    if (is_expected(driver)) variants.push_back({std::string(driver.name), driver.name == "cpu" ? 400U : 20U});
  }
  return variants;
}

std::vector<Variant> all_variants() {
  std::vector<Variant> variants = plain_variants();
  if (environment_variable("TENUN_DEVICE")) return variants;
  for (const Variant& plain : plain_variants()) {
    if (plain.name == "cpu") continue;
    for (const char* change : {"/no-f64", "/no-i64", "/no-narrow", "/no-fma/cramped/candidate1"}) {
      variants.push_back({plain.name + change, 4});
    }
  }
  for (const char* name :
       {"cpu/neon/no-matmul-instructions", "cpu/avx2/short-dots/no-fma", "cpu/avx512/dots/cores64", "cpu/tiny-cache"})
    variants.push_back({name, 80});
#ifdef __linux__
  variants.push_back({"mach-o", 20});
#endif
  variants.push_back({"interpreter", 100});
  for (const char* change :
       {"subgroup8/small-fragments/candidate1", "subgroup16/oblong-fragments/candidate2", "subgroup64/async/candidate3",
        "async/large", "no-subgroups/large", "no-matmul-instructions/candidate4", "no-f64/candidate5", "intel/no-i64",
        "no-narrow", "no-fma/cramped"}) {
    variants.push_back({text("interpreter/{}", change), 25});
  }
  return variants;
}

Backend& DeviceTest::backend() { return device(GetParam().name); }

std::string variant_name(const testing::TestParamInfo<Variant>& info) {
  std::string name = info.param.name;
  std::ranges::replace_if(name, [](char letter) { return std::isalnum(letter) == 0; }, '_');
  return name;
}

void PrintTo(const Variant& variant, std::ostream* stream) { *stream << variant.name; }

}  // namespace tenun::test
