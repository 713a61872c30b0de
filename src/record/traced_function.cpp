#include "record/traced_function.h"

#include <algorithm>
#include <list>

#include "platform/mutex.h"
#include "platform/system.h"

namespace tenun {
namespace {

constexpr int64_t kMaxReplays = 64;
constexpr int64_t kMaxNodes = int64_t{1} << 20;

using Segments = std::span<const Trace::Segment>;
using Results = std::vector<HostArray>;
/// A size for each dimension of the arguments, or nothing for one that is a symbol.
using Pattern = std::vector<std::optional<int64_t>>;

/// Lends a call's arguments to segments, and takes back all that belongs to that call alone.
class Binding {
 public:
  Binding(Segments segments, std::span<const HostArray> arguments) : segments_(segments) {
    for (const Trace::Segment& segment : segments) {
      for (const std::shared_ptr<ConcreteValue>& input : segment.subgraph.inputs) {
        if (input->argument >= 0) input->host = {arguments[input->argument].type, arguments[input->argument].data};
      }
    }
  }
  ~Binding() {
    for (const Trace::Segment& segment : segments_) {
      for (const auto* values : {&segment.subgraph.inputs, &segment.results}) {
        for (const std::shared_ptr<ConcreteValue>& value : *values) {
          if (value->argument < 0 && !value->varies && !value->produce) continue;
          value->stored = {};
          value->host = {value->host.type};
        }
      }
    }
  }

 private:
  Segments segments_;
};

void run_segment(const Trace::Segment& segment, SymbolValues& symbols) {
  for (size_t output = 0; ConcreteValue & result : segment.subgraph.run_on_device(symbols)) {
    ConcreteValue& concrete = *segment.results[output++];
    concrete.host = std::move(result.host);
    concrete.stored = std::move(result.stored);
  }
  for (const std::shared_ptr<ConcreteValue>& concrete : segment.sizes_read) {
    const HostArray& array = concrete->on_host();
    for (size_t offset = 0; offset < array.bytes().size(); offset += size_of(array.type.dtype))
      symbols.add(Scalar::load(array.type.dtype, array.data + offset).to_integer());
  }
}

/// Runs the segments from `first` on. Nothing if a guard on a size that they read fails.
std::optional<Results> run(Segments segments, size_t first, std::span<const HostArray> arguments,
                           SymbolValues& symbols) {
  const Binding binding(segments, arguments);
  for (const Trace::Segment& segment : segments.subspan(first, segments.size() - 1 - first)) {
    if (!symbols.satisfy_guards(segment.guards)) return std::nullopt;
    run_segment(segment, symbols);
  }
  if (!symbols.satisfy_guards()) return std::nullopt;
  Results results;
  if (segments.back().subgraph.graph.outputs.empty()) return results;
  for (ConcreteValue& result : segments.back().subgraph.run_on_device(symbols)) results.push_back(result.on_host());
  return results;
}

/// The sizes of all arguments, one after the other.
std::vector<int64_t> dimensions_of(std::span<const HostArray> arguments) {
  std::vector<int64_t> dimensions;
  for (const HostArray& argument : arguments)
    dimensions.insert(dimensions.end(), argument.type.shape.begin(), argument.type.shape.end());
  return dimensions;
}

}  // namespace

class TracedFunction::Cache {
 public:
  std::vector<HostArray> call(std::vector<int64_t> variant, std::span<const HostArray> arguments, const Body& body,
                              const std::vector<bool>& is_open);

  /// Whether this process was forked amid a call. That call's thread is gone, so it will never let go of the lock, and
  /// may have left the rest half changed.
  bool is_orphaned() const { return calls_ > 0 && forks_ != fork_count(); }

 private:
  struct Replay {
    /// The values of the symbols, if it may serve these arguments.
    std::optional<SymbolValues> match(std::span<const HostArray> arguments) const;

    std::vector<int64_t> key;
    Pattern pattern;
    std::unique_ptr<SymbolTable> symbols;
    /// Arguments, by number, with the elements that they must have.
    std::vector<std::pair<int, HostArray>> specialized;
    /// The last gives the results.
    std::vector<Trace::Segment> segments;
    std::set<std::shared_ptr<ConcreteValue>> constants;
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

  /// Whether this is the call at which the same sizes have come often enough for a trace of their own.
  bool recurs(std::vector<int64_t> dimensions);
  Results trace(const std::vector<int64_t>& key, Pattern pattern, std::span<const HostArray> arguments,
                const Body& body);
  void remember(Replay replay);

  std::atomic<int> calls_ = 0;
  std::atomic<int> forks_ = fork_count();  ///< In the process of the latest call.
  Mutex mutex_;
  std::list<Replay> replays_;  ///< The latest first.
  std::vector<int64_t> last_dimensions_;
  int64_t repeats_ = 0;  ///< Of those, in a row.
  Trace::Folded folded_;
  /// Those of the latest trace, which its successor is likely to need even if it cannot be replayed.
  std::set<std::shared_ptr<ConcreteValue>> constants_;
};

TracedFunction::TracedFunction() : cache_(new Cache) {}

TracedFunction::~TracedFunction() {
  if (const Cache* cache = cache_; !cache->is_orphaned()) delete cache;
}

std::vector<HostArray> TracedFunction::call(std::vector<int64_t> variant, std::span<const HostArray> arguments,
                                            const Body& body, const std::vector<bool>& is_open) {
  // An orphan is never touched again. The weights and plans outlast it: they change only under the device's lock, which
  // a fork waits for.
  if (Cache* present = cache_; present->is_orphaned()) {
    Cache* empty = new Cache;
    if (!cache_.compare_exchange_strong(present, empty)) delete empty;
  }
  return cache_.load()->call(std::move(variant), arguments, body, is_open);
}

std::optional<SymbolValues> TracedFunction::Cache::Replay::match(std::span<const HostArray> arguments) const {
  const std::vector<int64_t> dimensions = dimensions_of(arguments);
  std::vector<int64_t> values;
  for (size_t place = 0; place < pattern.size(); ++place) {
    if (pattern[place].value_or(dimensions[place]) != dimensions[place]) return std::nullopt;
    if (!pattern[place]) values.push_back(dimensions[place]);
  }
  for (const auto& [argument, elements] : specialized) {
    if (!std::ranges::equal(elements.bytes(), arguments[argument].bytes())) return std::nullopt;
  }
  SymbolValues result(*symbols, values);
  if (!result.satisfy_guards(segments[0].guards)) return std::nullopt;
  return result;
}

Results TracedFunction::Cache::call(std::vector<int64_t> variant, std::span<const HostArray> arguments,
                                    const Body& body, const std::vector<bool>& is_open) {
  std::vector<int64_t> key = std::move(variant);
  key.insert(key.begin(), std::ssize(key));
  for (const HostArray& argument : arguments)
    key.insert(key.end(), {static_cast<int64_t>(argument.type.dtype), std::ssize(argument.type.shape)});
  const Visit visit(*this);
  const std::scoped_lock lock(mutex_);
  const std::vector<int64_t> dimensions = dimensions_of(arguments);
  const Pattern exact(dimensions.begin(), dimensions.end());
  Pattern pattern = exact;
  for (size_t place = 0; place < is_open.size(); ++place) {
    if (is_open[place] && dimensions[place] > 1) pattern[place].reset();
  }
  const auto is_exact = [&](const Replay& replay) { return replay.key == key && replay.pattern == exact; };
  // With plain sizes, what is computed from shapes is a constant.
  if (recurs(dimensions) && std::ranges::none_of(replays_, is_exact)) return trace(key, exact, arguments, body);
  try {
    for (auto replay = replays_.begin(); replay != replays_.end(); ++replay) {
      std::optional<SymbolValues> symbols = replay->key == key ? replay->match(arguments) : std::nullopt;
      if (!symbols) continue;
      replays_.splice(replays_.begin(), replays_, replay);
      if (std::optional<Results> results = run(replay->segments, 0, arguments, *symbols)) return *std::move(results);
      break;  // Each further try would run segments in vain.
    }
    return trace(key, pattern, arguments, body);
  } catch (const UsageError&) {
    if (pattern == exact) throw;
  }
  // The error has symbols where its reader needs this call's sizes.
  return trace(key, exact, arguments, body);
}

bool TracedFunction::Cache::recurs(std::vector<int64_t> dimensions) {
  constexpr int64_t kRepeats = 8;
  repeats_ = dimensions == last_dimensions_ ? repeats_ + 1 : 0;
  last_dimensions_ = std::move(dimensions);
  return repeats_ == kRepeats;
}

Results TracedFunction::Cache::trace(const std::vector<int64_t>& key, Pattern pattern,
                                     std::span<const HostArray> arguments, const Body& body) {
  std::erase_if(folded_, [](const auto& entry) { return entry.second.expired(); });
  auto symbols = std::make_unique<SymbolTable>();
  Trace trace(folded_, symbols.get());
  std::vector<Tensor> tensors;
  auto fixed = pattern.begin();
  for (int number = 0; const HostArray& argument : arguments) {
    Shape shape = argument.type.shape;
    for (Size& size : shape) {
      if (!*fixed++) size = symbols->add_symbol(size, size);
    }
    const ConcreteValue concrete{{argument.type, argument.data}, {}, number++};
    tensors.push_back(Trace::argument(std::make_shared<ConcreteValue>(concrete), std::move(shape)));
  }
  Subgraph last = trace.finish(body(tensors));
  std::vector<Trace::Segment>& segments = trace.segments();
  segments.push_back({std::move(last), {}, symbols->guards().size()});
  constants_ = trace.constants();
  Replay replay{key, std::move(pattern), std::move(symbols), {}, std::move(segments), constants_};
  for (const std::shared_ptr<ConcreteValue>& argument : trace.specialized()) {
    const HostArray& given = arguments[argument->argument];
    replay.specialized.emplace_back(argument->argument, HostArray::copy_of(given.type, given.bytes()));
  }
  SymbolValues present = trace.present_values();
  Results results = run(replay.segments, replay.segments.size() - 1, arguments, present).value();
  if (trace.is_repeatable()) remember(std::move(replay));
  return results;
}

void TracedFunction::Cache::remember(Replay replay) {
  replays_.push_front(std::move(replay));
  auto end = replays_.begin();
  for (int64_t kept = 0, nodes = 0; end != replays_.end() && kept < kMaxReplays && nodes < kMaxNodes; ++end, ++kept) {
    for (const Trace::Segment& segment : end->segments) nodes += segment.subgraph.graph.size();
  }
  replays_.erase(end, replays_.end());
}

}  // namespace tenun
