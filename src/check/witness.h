#pragma once

#include "check/job.h"
#include "check/oracle.h"

namespace tenun::check {

/// A second run of a job on its device, which stores values that the plan itself fuses away or overwrites: the
/// *probes*. They are the outputs, the operands and results of all that aggregates, and enough others that any element
/// is a few steps from one. So the oracle can follow the run step by step. It goes in parts where memory is short.
class Witness {
 public:
  /// With `remembers`, every probe stays known; otherwise each is dropped after its last reader.
  Witness(Runner& runner, const Job& job, bool remembers);

  /// Calls `visit` for each probe in order, once it and all that it reads are known, until that gives false.
  void run(const std::function<bool(NodeId)>& visit);

  const KnownValues& known() const { return known_; }
  /// About how many nodes the oracle goes through for one element of a probe that does not aggregate.
  int64_t steps(NodeId probe) const { return steps_[probe]; }

 private:
  void choose_probes();
  void find_last_readers();
  /// Computes as many of `probes` as fit, and gives their number.
  size_t compute(std::span<const NodeId> probes);

  Runner& runner_;
  const Graph& graph_;
  Job rest_;  ///< In which the probes so far are inputs.
  bool remembers_;
  int64_t budget_;  ///< The bytes of one part's probes.
  std::vector<NodeId> probes_;
  std::vector<int64_t> steps_;
  std::vector<NodeId> last_reader_;  ///< By node, the last probe that is computed from it with no probe between.
  KnownValues known_;
};

}  // namespace tenun::check
