#pragma once

#include <filesystem>

#include "execute/plan_cache.h"

namespace tenun::check {

/// One run of a graph. Parts of it keep the numbers of its nodes, and leave the others dead.
struct Job {
  Graph graph;
  std::vector<Stored> inputs;
  std::vector<uint64_t> parameters;

  /// Turns a node into an input.
  void give(NodeId id, Stored value);
  /// Lets no input be overwritten.
  void keep_inputs();
  /// Has each composite computed by its definition, whose steps the oracle can follow one by one.
  void take_definitions();
};

/// Runs jobs on a device, and leaves their inputs as they were.
class Runner {
 public:
  explicit Runner(Backend& backend) : backend_(backend), plans_(backend) {}

  Backend& backend() const { return backend_; }
  std::vector<Stored> run(const Job& job) { return run(*plans_.get(job.graph), job); }
  std::vector<Stored> run(Executable& plan, const Job& job);

 private:
  Backend& backend_;
  PlanCache plans_;
};

/// A job as a folder of files: its graph as text, and the bytes of its inputs and parameters.
[[nodiscard]] std::error_code write_job(const std::filesystem::path& folder, Memory& memory, const Job& job);
/// Throws UsageError if a file is missing or does not fit the graph.
Job read_job(const std::filesystem::path& folder, Memory& memory);

}  // namespace tenun::check
