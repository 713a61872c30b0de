#pragma once

#include <atomic>
#include <filesystem>
#include <optional>

#include "execute/backend.h"
#include "execute/origin.h"
#include "execute/run_finding.h"
#include "platform/error.h"

namespace tenun {

struct CheckOptions {
  enum class Runs : uint8_t { None, FirstOfEachPlan, All };

  Runs compared = Runs::None;
  bool finds_nan = false;

  /// What TENUN_CHECK asks for, unless that is nothing. Throws UsageError for a word that it does not know.
  static std::optional<CheckOptions> from_environment();
};

/// What check mode throws from a run.
class CheckError : public RunFinding {
 public:
  enum class Kind : uint8_t { WrongResult, FirstNan };

  CheckError(Kind found, const std::string& details, NodeId at, std::vector<Stored> results);

  /// The same message, with what made the node. It holds no results.
  Error naming(const Origin& origin) const;

  Kind kind;
};

/// A back end that does what `backend` does, and checks it.
std::unique_ptr<Backend> make_checked_backend(std::unique_ptr<Backend> backend, CheckOptions options);

/// What check mode has done in this process.
struct CheckCounts {
  std::atomic<int64_t> compared = 0;   ///< Runs.
  std::atomic<int64_t> unchecked = 0;  ///< Runs whose check could not be done, as for lack of memory.
  std::atomic<int64_t> findings = 0;
};

CheckCounts& check_counts();

/// Has a program with this name and text put into each fault's folder, to call `replay_fault` on it.
void set_reproducer(std::string name, std::string source);

/// Runs what a fault's folder holds on `backend`, and says what is wrong, if anything still is.
std::optional<std::string> replay_fault(Backend& backend, const std::filesystem::path& folder);

}  // namespace tenun
