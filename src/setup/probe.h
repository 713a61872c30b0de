#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "device/device.h"

/// A driver's first work may crash or hang, so it is done by `tenun-probe`, a program beside the core library.
namespace tenun {

struct Verdict {
  enum class Kind : uint8_t {
    Passed,
    Failed,
    Fatal,  ///< It crashed or hung, which is not to be risked in every process.
  };

  Kind kind = Kind::Passed;
  double merit = 0;          ///< Of a device that passed: the product of the two rates of its Speed.
  std::string problem = {};  ///< Of any other: what follows its name in a sentence.
};

std::string to_text(const Verdict& verdict);
std::optional<Verdict> parse_verdict(std::string_view line);

/// Opens a device, runs the quick self-test unless it is the CPU, and times it. `announce` is told of each step.
Verdict examine(const std::function<std::unique_ptr<Device>()>& open,
                const std::function<void(std::string_view)>& announce);

/// The same in a child process, for a name that `open_device` takes.
Verdict probe(const std::string& name);

/// All that the child does. The file holds its verdict, or until then its present step.
void serve_probe(std::string_view name, const std::filesystem::path& file);

}  // namespace tenun
