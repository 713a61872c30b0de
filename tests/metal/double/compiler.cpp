#include "compiler.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <regex>
#include <sstream>

namespace tenun::metal {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFlags =
    "-x c++ -std=c++14 -O0 -fPIC -shared -nostdlib -nostdinc -fno-exceptions -fno-rtti -fno-asynchronous-unwind-tables "
    "-Werror -Wunknown-pragmas -Wno-unknown-attributes -Wno-tautological-compare -ftrap-function=metal_double_trap "
    "-fsanitize-trap=all "
    "-fsanitize=signed-integer-overflow,shift,integer-divide-by-zero,float-cast-overflow";

/// Threadgroup variables become static ones in a section of their own, through which the double finds them.
constexpr std::string_view kSharedPrefix = "static __attribute__((section(\"shared\"), used))";
constexpr std::string_view kSharedBounds = R"(
extern char __start_shared[] __attribute__((weak, visibility("hidden")));
extern char __stop_shared[] __attribute__((weak, visibility("hidden")));
extern "C" { char* shared_bounds[] = {__start_shared, __stop_shared}; }
)";

std::string read(const fs::path& file) {
  std::ostringstream content;
  content << std::ifstream(file).rdbuf();
  return content.str();
}

size_t bytes_of(const std::string& element) {
  static const std::map<std::string, size_t> kSizes = {{"uchar", 1}, {"ushort", 2}, {"uint", 4},  {"float", 4},
                                                       {"ulong", 8}, {"uint2", 8},  {"uint4", 16}};
  if (!kSizes.contains(element)) throw std::runtime_error("a buffer cannot hold " + element);
  return kSizes.at(element);
}

/// Notes a parameter in the function, and gives the argument that the entry point passes for it.
std::string add_parameter(CompiledFunction& function, const std::string& parameter) {
  static const std::regex kBuffer(R"(\s*((const device|device|constant) (\w+))([*&]) \w+ \[\[buffer\((\d+)\)\]\])");
  static const std::regex kBuiltIn(R"(\s*uint \w+ \[\[(\w+)\]\])");
  std::smatch parts;
  if (std::regex_match(parameter, parts, kBuiltIn)) return "position->" + parts.str(1);
  if (!std::regex_match(parameter, parts, kBuffer)) throw std::runtime_error("invalid parameter: " + parameter);
  const Slot slot{std::stoul(parts[5]), bytes_of(parts[3]), parts[2] == "constant", parts[2] == "device"};
  if (slot.index >= kBufferSlots) throw std::runtime_error("a buffer's index must be between 0 and 30");
  for (const Slot& other : function.slots) {
    if (other.index == slot.index) throw std::runtime_error("two buffers have one index");
  }
  function.slots.push_back(slot);
  return (parts[4] == "&" ? "*(" : "(") + parts.str(1) + "*)(ulong)buffers[" + parts.str(5) + "]";
}

/// Reads the function's declaration, and gives C++ with an entry point. That leaves out the function's name, so that
/// equal kernels share a file.
std::string translate(CompiledFunction& function, std::string source) {
  constexpr std::string_view kKeyword = "kernel void ";
  constexpr std::string_view kAttribute = "[[max_total_threads_per_threadgroup(";
  const size_t keyword = source.find(kKeyword);
  const size_t opening = source.find('(', keyword);
  const size_t closing = source.find(") {", opening);
  if (closing == std::string::npos) throw std::runtime_error("there is no kernel function");
  const size_t name = keyword + kKeyword.size();
  function.name = source.substr(name, opening - name);
  if (const size_t attribute = source.find(kAttribute); attribute < keyword)
    function.max_threads = std::stoul(source.substr(attribute + kAttribute.size(), 10));
  function.has_matrices = source.find("8x8") != std::string::npos;
  function.synchronises = function.has_matrices || source.find("threadgroup_barrier") != std::string::npos ||
                          source.find("simd_") != std::string::npos;

  std::string arguments;
  std::istringstream parameters(source.substr(opening + 1, closing - opening - 1));
  for (std::string parameter; std::getline(parameters, parameter, ',');)
    arguments += (arguments.empty() ? "" : ", ") + add_parameter(function, parameter);
  for (size_t at = closing; (at = source.find("\n  threadgroup ", at)) != std::string::npos;)
    source.insert(++at, kSharedPrefix);
  source.replace(name, function.name.size(), "function");
  source += kSharedBounds;
  source += "extern \"C\" void entry(const metal_double::Host* host, void* const* buffers,\n";
  source += "                      const metal_double::Position* position) {\n";
  return source + "  metal_double::host = host;\n  function(" + arguments + ");\n}\n";
}

fs::path build(const std::string& program, int version) {
  static const std::string kHeaders = read(INCLUDE_FOLDER "/metal_stdlib") + read(INCLUDE_FOLDER "/host.h");
  const std::string command =
      "'" CLANG "' -I'" INCLUDE_FOLDER "' -D__METAL_VERSION__=" + std::to_string(version) + " " + std::string(kFlags);
  const std::string key = std::to_string(std::hash<std::string>()(command + kHeaders + program));
  fs::path library = fs::path(KERNEL_FOLDER) / (key + ".so");
  if (fs::exists(library)) return library;

  fs::create_directories(KERNEL_FOLDER);
  const std::string stem = library.string() + "." + std::to_string(gettid());
  std::ofstream(stem + ".metal") << program;
  // libgcc converts halves.
  const std::string files = " '" + stem + ".metal' -lgcc -o '" + stem + "' 2> '" + stem + ".log'";
  const int status = std::system((command + files).c_str());  // NOLINT(bugprone-command-processor)
  const std::string log = read(stem + ".log");
  fs::remove(stem + ".log");
  fs::remove(stem + ".metal");
  if (status != 0) throw std::runtime_error(log);
  fs::rename(stem, library);
  return library;
}

}  // namespace

std::shared_ptr<const CompiledFunction> compile_function(const std::string& source, int version,
                                                         std::string& diagnostics) {
  auto function = std::make_shared<CompiledFunction>();
  try {
    void* library = dlopen(build(translate(*function, source), version).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw std::runtime_error(dlerror());
    function->library = {library, dlclose};
    function->entry = reinterpret_cast<metal_double::Entry*>(dlsym(library, "entry"));
    const auto* bounds = static_cast<std::byte* const*>(dlsym(library, "shared_bounds"));
    function->shared = {bounds[0], bounds[1]};
    return function;
  } catch (const std::runtime_error& error) {
    diagnostics = error.what();
    return nullptr;
  }
}

}  // namespace tenun::metal
