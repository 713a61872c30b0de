#include "setup/probe.h"

#include <sstream>

#include "device/driver.h"
#include "platform/error.h"
#include "platform/files.h"
#include "platform/process.h"
#include "setup/self_test.h"
#include "setup/speed.h"

namespace tenun {
namespace {

constexpr std::chrono::seconds kTimeLimit{120};

Verdict failure(std::string problem) { return {Verdict::Kind::Failed, 0, std::move(problem)}; }

}  // namespace

std::string to_text(const Verdict& verdict) {
  return text("{} {} {}", static_cast<int>(verdict.kind), verdict.merit, verdict.problem);
}

std::optional<Verdict> parse_verdict(std::string_view line) {
  std::istringstream stream{std::string(line)};
  stream.imbue(std::locale::classic());
  int kind = 0;
  Verdict verdict;
  if (!(stream >> kind >> verdict.merit)) return std::nullopt;
  verdict.kind = static_cast<Verdict::Kind>(kind);
  std::getline(stream >> std::ws, verdict.problem);
  return verdict;
}

Verdict examine(const std::function<std::unique_ptr<Device>()>& open,
                const std::function<void(std::string_view)>& announce) {
  std::string_view step = "opened";
  try {
    announce("while being opened");
    if (std::unique_ptr<Device> device = open(); device->target().is_gpu()) {
      const auto announce_test = [&](std::string_view operation) { announce(text("while testing {}", operation)); };
      const std::vector<SelfTestFailure> failures = self_test(std::move(device), SelfTestDepth::Quick, announce_test);
      if (!failures.empty())
        return failure(text("fails the self-test of {}: {}", failures[0].operation, failures[0].problem));
    }
    step = "timed";
    announce("while being timed");
    const Speed speed = measure_speed(open());
    return {Verdict::Kind::Passed, speed.operations_per_second * speed.bytes_per_second};
  } catch (const Error& error) {
    return failure(text("cannot be {}: {}", step, error.what()));
  }
}

Verdict probe(const std::string& name) {
  std::error_code error;
  const std::filesystem::path folder = make_temporary_folder("tenun-probe-", error);
  if (error) return failure(text("cannot be tested without a temporary folder: {}", to_utf8(error)));
  const std::filesystem::path file = folder / "verdict";
  Verdict verdict;
  try {
    const std::optional<std::string> end =
        run_program(library_folder() / "tenun-probe", std::array<std::filesystem::path, 2>{name, file}, kTimeLimit);
    const std::string report = read_file(file).value_or("while starting");
    verdict =
        parse_verdict(report).value_or(Verdict{Verdict::Kind::Fatal, 0, text("{} {}", end.value_or("ended"), report)});
  } catch (const Error& refusal) {
    verdict = failure(text("cannot be tested: {}", refusal.what()));
  }
  std::filesystem::remove_all(folder, error);
  return verdict;
}

void serve_probe(std::string_view name, const std::filesystem::path& file) {
  const auto report = [&](std::string_view line) { std::ignore = replace_file(file, line); };
  report(to_text(examine([&] { return open_device(name); }, report)));
}

}  // namespace tenun
