#include "record/traced_function.h"

#include <algorithm>
#include <list>

#include "platform/mutex.h"
#include "platform/system.h"

namespace tenun {
namespace {

constexpr int64_t kMaxReplays = 64;
constexpr int64_t kMaxNodes = int64_t{1} << 20;

using Steps = std::span<const Trace::Step>;

/// Lends a call's arguments to steps, and takes back all that belongs to that call alone.
class Binding {
 public:
  Binding(Steps steps, std::span<const HostArray> arguments) : steps_(steps) {
    for (const Trace::Step& step : steps) {
      for (const std::shared_ptr<Known>& input : step.subgraph.inputs) {
        if (input->argument >= 0) input->host.data = arguments[input->argument].data;
      }
    }
  }
  ~Binding() {
    for (const Trace::Step& step : steps_) {
      for (const auto* values : {&step.subgraph.inputs, &step.results}) {
        for (const std::shared_ptr<Known>& value : *values) {
          if (value->argument >= 0 || value->varies) value->stored = {};
        }
      }
    }
  }

 private:
  Steps steps_;
};

/// Runs the steps from `first` on.
std::vector<HostArray> run(Steps steps, size_t first, std::span<const HostArray> arguments) {
  const Binding binding(steps, arguments);
  for (const auto& [subgraph, results] : steps.subspan(first, steps.size() - 1 - first)) {
    for (size_t output = 0; Known & result : subgraph.run_on_device())
      results[output++]->stored = std::move(result.stored);
  }
  std::vector<HostArray> results;
  if (steps.back().subgraph.graph.outputs.empty()) return results;
  for (Known& result : steps.back().subgraph.run_on_device()) results.push_back(result.on_host());
  return results;
}

}  // namespace

class TracedFunction::Cache {
 public:
  std::vector<HostArray> call(std::vector<int64_t> variant, std::span<const HostArray> arguments, const Body& body);

  /// Whether this process was forked amid a call. That call's thread is gone, so it will never let go of the lock, and
  /// may have left the rest half changed.
  bool is_orphaned() const { return calls_ > 0 && forks_ != fork_count(); }

 private:
  struct Replay {
    std::vector<int64_t> key;
    /// Arguments, by number, with the elements that they must have.
    std::vector<std::pair<int, HostArray>> guards;
    /// The last gives the results.
    std::vector<Trace::Step> steps;
    std::set<std::shared_ptr<Known>> constants;
  };

  /// Counts a call for as long as it lives.
  struct Visit {
    explicit Visit(Cache& visited) : cache(visited) {
      cache.forks_ = fork_count();
      ++cache.calls_;
    }
    ~Visit() { --cache.calls_; }

    Cache& cache;
  };

  std::vector<HostArray> trace(std::vector<int64_t> key, std::span<const HostArray> arguments, const Body& body);

  std::atomic<int> calls_ = 0;
  std::atomic<int> forks_ = fork_count();  ///< In the process of the latest call.
  Mutex mutex_;
  std::list<Replay> replays_;  ///< The latest first.
  Trace::Folded folded_;
  /// Those of the latest trace, which its successor is likely to need even if it cannot be replayed.
  std::set<std::shared_ptr<Known>> constants_;
};

TracedFunction::TracedFunction() : cache_(new Cache) {}

TracedFunction::~TracedFunction() {
  if (const Cache* cache = cache_; !cache->is_orphaned()) delete cache;
}

std::vector<HostArray> TracedFunction::call(std::vector<int64_t> variant, std::span<const HostArray> arguments,
                                            const Body& body) {
  // An orphan is never touched again. The weights and plans outlast it: they change only under the device's lock, which
  // a fork waits for.
  if (Cache* present = cache_; present->is_orphaned()) {
    Cache* empty = new Cache;
    if (!cache_.compare_exchange_strong(present, empty)) delete empty;
  }
  return cache_.load()->call(std::move(variant), arguments, body);
}

std::vector<HostArray> TracedFunction::Cache::call(std::vector<int64_t> variant, std::span<const HostArray> arguments,
                                                   const Body& body) {
  variant.insert(variant.begin(), std::ssize(variant));
  for (const HostArray& argument : arguments) append_words({Op::Input, argument.type}, variant);
  const auto is_met = [&](const std::pair<int, HostArray>& guard) {
    return std::ranges::equal(guard.second.bytes(), arguments[guard.first].bytes());
  };
  const Visit visit(*this);
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(replays_, [&](const Replay& replay) {
    return replay.key == variant && std::ranges::all_of(replay.guards, is_met);
  });
  if (found == replays_.end()) return trace(std::move(variant), arguments, body);
  replays_.splice(replays_.begin(), replays_, found);
  return run(found->steps, 0, arguments);
}

std::vector<HostArray> TracedFunction::Cache::trace(std::vector<int64_t> key, std::span<const HostArray> arguments,
                                                    const Body& body) {
  std::erase_if(folded_, [](const auto& entry) { return entry.second.expired(); });
  Trace trace(folded_);
  std::vector<Tensor> tensors;
  for (int number = 0; const HostArray& argument : arguments) {
    tensors.push_back(Trace::argument(std::make_shared<Known>(Known{{argument.type, argument.data}, {}, number++})));
  }
  Subgraph subgraph = trace.finish(body(tensors));
  std::vector<Trace::Step>& steps = trace.steps();
  steps.push_back({std::move(subgraph)});
  constants_ = trace.constants();
  std::vector<HostArray> results = run(steps, steps.size() - 1, arguments);
  if (!trace.is_repeatable()) return results;

  Replay replay{std::move(key), {}, std::move(steps), constants_};
  for (const std::shared_ptr<Known>& argument : trace.consulted()) {
    replay.guards.emplace_back(argument->argument, HostArray::copy_of(argument->host.type, argument->host.bytes()));
  }
  replays_.push_front(std::move(replay));
  auto end = replays_.begin();
  for (int64_t kept = 0, nodes = 0; end != replays_.end() && kept < kMaxReplays && nodes < kMaxNodes; ++end, ++kept) {
    for (const Trace::Step& step : end->steps) nodes += step.subgraph.graph.size();
  }
  replays_.erase(end, replays_.end());
  return results;
}

}  // namespace tenun
