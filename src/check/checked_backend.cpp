#include "check/checked_backend.h"

#include <map>
#include <ranges>

#include "check/narrow.h"
#include "platform/files.h"
#include "platform/system.h"

namespace tenun {
namespace {

using Runs = CheckOptions::Runs;

/// How many times as many elements are compared once a fault is known to be there.
constexpr int64_t kSearchEffort = 16;
constexpr int64_t kReplayEffort = 4096;

struct Reproducer {
  std::string name;
  std::string source;
};

Reproducer& reproducer() {
  static Reproducer program;
  return program;
}

std::string_view headline(CheckError::Kind kind) {
  return kind == CheckError::Kind::WrongResult ? "check mode found a wrong result" : "check mode found the first NaN";
}

class CheckedBackend final : public Backend {
 public:
  CheckedBackend(std::unique_ptr<Backend> backend, CheckOptions options)
      : backend_(std::move(backend)), options_(options), runner_(*backend_) {}

  Memory& memory() override { return backend_->memory(); }
  void copy(BufferView to, BufferView from, size_t bytes) override { backend_->copy(to, from, bytes); }
  void wait() override { backend_->wait(); }
  bool survives_fork() const override { return backend_->survives_fork(); }
  bool has_fast_matmul(DType left, DType right) const override { return backend_->has_fast_matmul(left, right); }

  std::unique_ptr<Executable> compile(const Graph& graph) override { return compile_with_preconditions(graph, 0); }
  std::unique_ptr<Executable> compile_with_preconditions(const Graph& graph, int preconditions) override {
    return std::make_unique<CheckedExecutable>(*this, graph, preconditions);
  }

 private:
  class CheckedExecutable final : public Executable {
   public:
    CheckedExecutable(CheckedBackend& checker, const Graph& graph, int preconditions)
        : checker_(checker), graph_(graph), plan_(checker.backend_->compile_with_preconditions(graph, preconditions)) {}

    std::vector<Stored> run(std::span<const Stored> inputs, std::span<const uint64_t> parameters) override {
      const CheckOptions& options = checker_.options_;
      const bool compares = options.compared == Runs::All || (options.compared == Runs::FirstOfEachPlan && is_new_);
      if (!compares && !options.finds_nan) return plan_->run(inputs, parameters);
      const check::Job job{graph_, {inputs.begin(), inputs.end()}, {parameters.begin(), parameters.end()}};
      std::vector<Stored> outputs = checker_.runner_.run(*plan_, job);
      is_new_ = false;
      if (const std::optional<CheckError> error = checker_.examine(job, outputs, compares)) {
        ++check_counts().findings;
        throw CheckError(*error);
      }
      return outputs;
    }

   private:
    CheckedBackend& checker_;
    Graph graph_;
    std::unique_ptr<Executable> plan_;
    bool is_new_ = true;
  };

  std::optional<CheckError> examine(const check::Job& job, const std::vector<Stored>& outputs, bool compares) {
    try {
      if (auto finding = compares ? check::find_difference(runner_, job, outputs, {++seed_}) : std::nullopt) {
        const check::Fault fault = check::narrow(runner_, {job, std::move(*finding)}, {seed_, kSearchEffort});
        ++check_counts().compared;
        return CheckError(CheckError::Kind::WrongResult, fault.finding.details + save(fault.job), fault.finding.node,
                          outputs);
      }
      if (compares) ++check_counts().compared;
      if (const auto finding = options_.finds_nan ? check::find_nan(runner_, job, outputs) : std::nullopt) {
        options_.finds_nan = false;
        return CheckError(CheckError::Kind::FirstNan, finding->details + "  Later ones are not looked for.",
                          finding->node, outputs);
      }
    } catch (const DeviceError&) {
      throw;
    } catch (const Error& error) {
      if (check_counts().unchecked++ == 0) warn(text("check mode lets a run pass unchecked: {}", error.what()));
    }
    return std::nullopt;
  }

  /// Writes the part of the graph that shows a fault, and gives a line that says where. Its inputs are the user's data,
  /// so they are kept from other users, and from Git wherever the folder is or is moved to.
  std::string save(const check::Job& job) {
    std::error_code error;
    // A fault that recurs in a loop is written over itself.
    std::filesystem::path& folder = fault_folders_[to_text(remove_dead_nodes(job.graph))];
    const bool is_ours = std::filesystem::exists(folder, error) && claim_folder(folder);
    if (!is_ours) folder = make_temporary_folder("tenun-fault-", error);
    const auto& [program, source] = reproducer();
    if (!error) error = replace_file(folder / ".gitignore", "*\n");
    if (!error) error = check::write_job(folder, memory(), job);
    if (!error && !program.empty()) error = replace_file(folder / program, source);
    if (!error) error = make_files_private(folder);
    if (error) {
      folder.clear();
      return text("  No reproducer could be written to the folder for temporary files: {}.", to_utf8(error));
    }
    return text("  Reproducer: {}", to_utf8(folder / program));
  }

  std::unique_ptr<Backend> backend_;
  CheckOptions options_;
  check::Runner runner_;
  uint64_t seed_ = 0;
  std::map<std::string, std::filesystem::path> fault_folders_;  ///< By the text of the fault's graph.
};

}  // namespace

std::optional<CheckOptions> CheckOptions::from_environment() {
  const std::string setting = environment_variable("TENUN_CHECK").value_or("0");
  if (setting == "0") return std::nullopt;
  CheckOptions options;
  for (const auto part : std::views::split(setting, ',')) {
    const std::string_view word(part.begin(), part.end());
    if (word == "1" || word == "sample") {
      options.compared = std::max(options.compared, word == "1" ? Runs::All : Runs::FirstOfEachPlan);
    } else if (word == "nan") {
      options.finds_nan = true;
    } else {
      throw UsageError("TENUN_CHECK can be 0, 1, sample, nan, or two of them such as sample,nan, not '{}'", setting);
    }
  }
  return options;
}

CheckError::CheckError(Kind found, const std::string& details, NodeId at, std::vector<Stored> results)
    : RunFinding(text("{}.\n{}", headline(found), details), at, std::move(results)), kind(found) {}

Error CheckError::naming(const Origin& origin) const {
  return Error("{} in {}{}", headline(kind), origin, std::string_view(what()).substr(headline(kind).size()));
}

std::unique_ptr<Backend> make_checked_backend(std::unique_ptr<Backend> backend, CheckOptions options) {
  return std::make_unique<CheckedBackend>(std::move(backend), options);
}

CheckCounts& check_counts() {
  static CheckCounts counts;
  return counts;
}

void set_reproducer(std::string name, std::string source) { reproducer() = {std::move(name), std::move(source)}; }

std::optional<std::string> replay_fault(Backend& backend, const std::filesystem::path& folder) {
  check::Runner runner(backend);
  const check::Job job = check::read_job(folder, backend.memory());
  const auto finding = check::find_difference(runner, job, runner.run(job), {0, kReplayEffort});
  return finding ? std::optional(finding->details) : std::nullopt;
}

}  // namespace tenun
