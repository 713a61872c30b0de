#include "execute/loop_executable.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "execute/row_major_copy.h"
#include "execute/run_finding.h"
#include "execute/split_at_loops.h"
#include "execute/unroll_body.h"
#include "platform/interrupt.h"

namespace tenun {
namespace {

using Use = SplitGraph::Use;

/// Trips run in blocks, which share the cost of starting a plan, as long as a block has no more nodes than this.
constexpr int kMaxBlockTrips = 8;
constexpr int kMaxBlockNodes = 1024;

bool is_sole_holder(const Stored& stored, const ValueType& type) {
  return stored.buffer.use_count() == 1 && stored.buffer->bytes() == type.bytes();
}

/// A graph whose inputs' layouts, and which of them are donated, are known only when it runs.
class Part {
 public:
  explicit Part(Graph graph, int preconditions = 0) : graph_(std::move(graph)), preconditions_(preconditions) {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op == Op::Input) inputs_.push_back(id);
    }
  }

  /// Inputs stand in the order of their slots.
  const ValueType& input_type(size_t slot) const { return graph_[inputs_[slot]].type; }

  void set_donated(size_t slot, bool donated) {
    const bool was_donated = std::exchange(std::get<Slot>(graph_.nodes[inputs_[slot]].attributes).donated, donated);
    if (was_donated != donated) key_.reset();
  }

  std::shared_ptr<Executable> plan_for(PlanCache& plans, std::span<const Stored> inputs) {
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      Layout& layout = graph_.nodes[inputs_[slot]].layout;
      if (layout == inputs[slot].layout) continue;
      layout = inputs[slot].layout;
      key_.reset();
    }
    if (!key_) key_ = plans.key(graph_, preconditions_);
    return plans.get(graph_, *key_, preconditions_);
  }

 private:
  Graph graph_;
  int preconditions_;
  std::vector<NodeId> inputs_;
  std::optional<Digest> key_;
};

/// What Ctrl-C does to a part that has overwritten an input. One that overwrites only the run's own values is dropped.
enum class OnInterrupt : uint8_t { Drop, Pause, Finish };

/// One run of a split graph: its values, and the first finding of its parts.
class RunState {
 public:
  RunState(PlanCache& plans, std::span<const Stored> inputs, int count)
      : plans_(plans), values_(inputs.begin(), inputs.end()) {
    values_.resize(count);
  }

  PlanCache& plans() const { return plans_; }
  std::span<const Stored> values() const { return values_; }
  void put(int value, Stored stored) { values_[value] = std::move(stored); }
  Stored take(Use use) { return use.is_last ? std::exchange(values_[use.value], {}) : values_[use.value]; }

  std::vector<Stored> take(std::span<const Use> uses) {
    std::vector<Stored> taken;
    taken.reserve(uses.size());
    for (const Use use : uses) taken.push_back(take(use));
    return taken;
  }

  /// `origin_of` gives the whole graph's node for one of the part.
  Executable::Run start(Part& part, std::span<const Stored> inputs, std::span<const uint64_t> parameters,
                        OnInterrupt response, const auto& origin_of) {
    try {
      const std::shared_ptr<Executable> plan = part.plan_for(plans_, inputs);
      if (response == OnInterrupt::Finish) return {plan->run(inputs, parameters)};
      Executable::Run run = plan->start(inputs, parameters);
      if (run.rest && response == OnInterrupt::Drop) throw Interrupted();
      return run;
    } catch (RunFinding& finding) {
      if (!finding_) {
        finding_ = std::current_exception();
        found_at_ = origin_of(finding.node);
      }
      return {*std::exchange(finding.outputs, nullptr)};
    }
  }

  void throw_finding(const std::vector<Stored>& outputs) const {
    if (!finding_) return;
    try {
      std::rethrow_exception(finding_);
    } catch (RunFinding& finding) {
      finding.node = found_at_;
      finding.outputs = std::make_shared<const std::vector<Stored>>(outputs);
      throw;
    }
  }

 private:
  PlanCache& plans_;
  std::vector<Stored> values_;
  std::exception_ptr finding_;
  NodeId found_at_ = 0;
};

/// Runs a loop's trips. It overwrites only buffers that it alone holds.
class LoopRunner {
 public:
  LoopRunner(Backend& backend, SplitGraph::LoopCall call)
      : backend_(backend),
        call_(std::move(call)),
        block_trips_(std::clamp(kMaxBlockNodes / call_.body.size(), 1, kMaxBlockTrips)),
        block_(unroll_body(call_, block_trips_)),
        single_(unroll_body(call_, 1)),
        first_state_(call_.invariants.inputs.size()),
        first_sequence_(first_state_ + call_.states.size()),
        first_stack_(first_sequence_ + call_.sequences.size()) {}

  void run(RunState& run) {
    Trips trips = begin(run);
    const int64_t count = call_.trips;
    const int64_t blocks = count / block_trips_;
    take_trips(run, trips, block_, block_trips_, blocks);
    take_trips(run, trips, single_, 1, count - blocks * block_trips_);
    for (const auto [output, value] : call_.results) {
      const int64_t stack = output - std::ssize(call_.states);
      run.put(value, stack < 0 ? trips.arguments[first_state_ + output]
                               : fresh(trips.stacks[stack], row_major(call_.stacked[stack].shape.size() + 1)));
    }
    has_run_ = true;
  }

 private:
  struct Trips {
    std::vector<Stored> arguments;  ///< For the unrolled body.
    std::vector<size_t> sequence_offsets;
    std::vector<std::shared_ptr<Buffer>> stacks;
    int64_t taken = 0;
  };

  Trips begin(RunState& run) const {
    std::vector<Stored> states;
    states.reserve(call_.states.size());
    for (const SplitGraph::State& state : call_.states) states.push_back(run.take(state.initial));
    Trips trips;
    std::vector<Stored> sequences;
    sequences.reserve(call_.sequences.size());
    for (const SplitGraph::Sequence& sequence : call_.sequences) {
      const Stored& source = sequences.emplace_back(as_vector(run, run.take(sequence.source), sequence.source_type));
      trips.sequence_offsets.push_back(source.offset + sequence.first_element * size_of(sequence.slice.dtype));
    }
    trips.arguments = run.take(call_.invariants.inputs);
    std::ranges::move(states, std::back_inserter(trips.arguments));
    std::ranges::move(sequences, std::back_inserter(trips.arguments));
    for (const ValueType& slice : call_.stacked)
      trips.stacks.push_back(backend_.memory().allocate(call_.trips * slice.bytes()));
    trips.arguments.resize(first_stack_ + trips.stacks.size());
    return trips;
  }

  Stored as_vector(RunState& run, Stored source, const ValueType& type) const {
    if (!is_row_major(type.shape, source.layout)) {
      Part reorder(row_major_copy(type, source.layout));
      return run_part(run, reorder, {&source, 1})[0];
    }
    source.layout = row_major(1);
    return source;
  }

  std::vector<Stored> run_part(RunState& run, Part& part, std::span<const Stored> inputs) const {
    return run.start(part, inputs, {}, OnInterrupt::Drop, [&](NodeId /*inner*/) { return call_.origin; }).outputs;
  }

  /// Runs `body`, which takes `length` trips, `times` times.
  void take_trips(RunState& run, Trips& trips, Part& body, int length, int64_t times) const {
    std::vector<Stored>& arguments = trips.arguments;
    const auto offset_in = [&](size_t slot, int64_t position) {
      return static_cast<size_t>(body.input_type(slot).bytes() / length * position);
    };
    for (size_t place = 0; place < trips.stacks.size(); ++place)
      arguments[first_stack_ + place] = fresh(trips.stacks[place], row_major(1));
    // Both of the body's plans are made at once, so that no other count of trips needs a new one.
    if (!has_run_) body.plan_for(run.plans(), arguments);

    for (; times > 0; --times) {
      throw_if_interrupted();
      const int64_t position = call_.reverse ? int64_t{call_.trips} - trips.taken - length : trips.taken;
      for (size_t slot = first_state_; slot < first_sequence_; ++slot) make_own(arguments[slot], body.input_type(slot));
      for (size_t slot = first_sequence_; slot < first_stack_; ++slot)
        arguments[slot].offset = trips.sequence_offsets[slot - first_sequence_] + offset_in(slot, position);
      for (size_t slot = first_stack_; slot < arguments.size(); ++slot) {
        const bool is_in_stack = arguments[slot].buffer == trips.stacks[slot - first_stack_];
        if (is_in_stack) arguments[slot].offset = offset_in(slot, position);
      }

      std::vector<Stored> outputs = run_part(run, body, arguments);
      auto output = outputs.begin();
      for (size_t slot = first_state_; slot < first_sequence_; ++slot) arguments[slot] = std::move(*output++);
      for (size_t slot = first_stack_; slot < arguments.size(); ++slot) {
        // Where the backend has not written in place, its own buffer takes the next slices too.
        const Stored& written = arguments[slot] = std::move(*output++);
        Buffer* stack = trips.stacks[slot - first_stack_].get();
        if (written.buffer.get() != stack) copy({stack, offset_in(slot, position)}, written, body.input_type(slot));
      }
      trips.taken += length;
    }
  }

  void make_own(Stored& stored, const ValueType& type) const {
    if (is_sole_holder(stored, type)) return;
    Stored own = fresh(backend_.memory().allocate(type.bytes()), stored.layout);
    copy(own.view(), stored, type);
    stored = std::move(own);
  }

  void copy(BufferView to, const Stored& from, const ValueType& type) const {
    if (type.bytes() > 0) backend_.copy(to, from.view(), type.bytes());
  }

  Backend& backend_;
  SplitGraph::LoopCall call_;
  int block_trips_;
  Part block_;
  Part single_;
  // The slots of the unrolled body.
  size_t first_state_;
  size_t first_sequence_;
  size_t first_stack_;
  bool has_run_ = false;
};

class LoopExecutable final : public Executable {
 public:
  LoopExecutable(PlanCache& plans, Backend& backend, const Graph& graph, int preconditions)
      : plans_(plans), split_(split_at_loops(graph, preconditions)), is_donated_(split_.slots) {
    for (const Node& node : graph.nodes) {
      if (node.op == Op::Input) is_donated_[node.get<Slot>().slot] = node.get<Slot>().donated;
    }
    for (SplitGraph::Segment& segment : split_.segments)
      segments_.emplace_back(std::move(segment.graph), &segment == &split_.segments.back() ? preconditions : 0);
    for (SplitGraph::LoopCall& call : split_.loops) loops_.emplace_back(backend, std::move(call));
  }

  std::vector<Stored> run(std::span<const Stored> inputs, std::span<const uint64_t> parameters) override {
    return start(inputs, parameters, OnInterrupt::Finish).outputs;
  }
  Run start(std::span<const Stored> inputs, std::span<const uint64_t> parameters) override {
    return start(inputs, parameters, OnInterrupt::Pause);
  }

 private:
  Run start(std::span<const Stored> inputs, std::span<const uint64_t> parameters, OnInterrupt response) {
    RunState run(plans_, inputs.first(split_.slots), split_.values);
    for (size_t number = 0; number < loops_.size(); ++number) {
      start_segment(run, number, parameters, OnInterrupt::Drop);
      loops_[number].run(run);
    }
    Run whole{{}, start_segment(run, loops_.size(), parameters, response)};
    whole.outputs.reserve(split_.outputs.size());
    for (const int value : split_.outputs) whole.outputs.push_back(run.values()[value]);
    run.throw_finding(whole.outputs);
    return whole;
  }

  /// Gives the rest of its work, if it has paused.
  std::function<void()> start_segment(RunState& run, size_t number, std::span<const uint64_t> all_parameters,
                                      OnInterrupt response) {
    const SplitGraph::Segment& segment = split_.segments[number];
    if (segment.outputs.empty()) return nullptr;
    Part& part = segments_[number];
    const bool is_final = number == loops_.size();
    const std::set<const Buffer*> shared = is_final ? buffers_of_results(run) : std::set<const Buffer*>();
    const std::vector<Stored> inputs = run.take(segment.inputs);
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      const auto [value, is_last_use] = segment.inputs[slot];
      const bool may_overwrite = value < split_.slots
                                     ? is_final && is_donated_[value] && !shared.contains(inputs[slot].buffer.get())
                                     : is_sole_holder(inputs[slot], part.input_type(slot));
      part.set_donated(slot, is_last_use && may_overwrite);
    }
    std::vector<uint64_t> parameters;
    parameters.reserve(segment.parameters.size());
    for (const int slot : segment.parameters) parameters.push_back(all_parameters[slot]);

    Run started = run.start(part, inputs, parameters, response, [&](NodeId id) { return segment.origins[id]; });
    for (size_t output = 0; output < segment.outputs.size(); ++output)
      run.put(segment.outputs[output], std::move(started.outputs[output]));
    return std::move(started.rest);
  }

  /// A part may give back one of its inputs as a result.
  std::set<const Buffer*> buffers_of_results(const RunState& run) const {
    std::set<const Buffer*> buffers;
    for (const Stored& result : run.values().subspan(split_.slots)) buffers.insert(result.buffer.get());
    return buffers;
  }

  PlanCache& plans_;
  SplitGraph split_;              ///< Its graphs and loops have moved to the members below.
  std::vector<bool> is_donated_;  ///< By slot.
  std::vector<Part> segments_;
  std::vector<LoopRunner> loops_;
};

}  // namespace

bool has_loops(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) { return node.op == Op::Loop; });
}

std::unique_ptr<Executable> make_loop_executable(PlanCache& plans, Backend& backend, const Graph& graph,
                                                 int preconditions) {
  return std::make_unique<LoopExecutable>(plans, backend, graph, preconditions);
}

}  // namespace tenun
