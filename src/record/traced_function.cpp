#include "record/traced_function.h"

#include <algorithm>
#include <list>

#include "platform/mutex.h"
#include "platform/system.h"
#include "record/recorder.h"

namespace tenun {
namespace {

constexpr int64_t kMaxReplays = 64;
constexpr int64_t kMaxNodes = int64_t{1} << 20;

using Segments = std::span<const Trace::Segment>;
using Arguments = std::span<ConcreteValue>;
using Results = std::vector<ConcreteValue>;
using Destination = TracedFunction::Destination;
/// A size for each dimension of the arguments, or nothing for one that is a symbol.
using Pattern = std::vector<std::optional<int64_t>>;

/// Lends a call's arguments to segments, and takes back all that belongs to that call alone.
class Binding {
 public:
  Binding(Segments segments, Arguments arguments) : segments_(segments) {
    for (const Trace::Segment& segment : segments) {
      for (const std::shared_ptr<ConcreteValue>& input : segment.subgraph.inputs) {
        if (input->argument < 0) continue;
        const ConcreteValue& argument = arguments[input->argument];
        input->host = {argument.host.type, argument.host.data};
        if (argument.stored.buffer) input->stored = argument.stored;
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

/// Lets the results outlive the call and the function. One that is an input of the subgraph may be memory that the host
/// has only lent, so it is copied, unless it is an argument that was on the device already.
void keep_on_device(Results& results, const Subgraph& subgraph, Arguments arguments) {
  const Recorder::Loan device = Recorder::instance().borrow();
  for (ConcreteValue& result : results) {
    const auto shares_buffer = [&](const ConcreteValue& other) { return other.stored.buffer == result.stored.buffer; };
    const bool is_input =
        std::ranges::any_of(subgraph.inputs, [&](const auto& input) { return shares_buffer(*input); });
    if (!is_input || std::ranges::any_of(arguments, shares_buffer)) continue;
    const size_t bytes = result.host.type.bytes();
    Stored copy = fresh(device.backend.memory().allocate(bytes), result.stored.layout);
    if (bytes > 0) device.backend.copy(copy.view(), result.stored.view(), bytes);
    result.stored = std::move(copy);
  }
  device.backend.wait();
}

/// Runs the segments from `first` on. Nothing if a guard on a size that they read fails.
std::optional<Results> run(Segments segments, size_t first, Arguments arguments, SymbolValues& symbols,
                           Destination destination) {
  const Binding binding(segments, arguments);
  for (const Trace::Segment& segment : segments.subspan(first, segments.size() - 1 - first)) {
    if (!symbols.satisfy_guards(segment.guards)) return std::nullopt;
    run_segment(segment, symbols);
  }
  if (!symbols.satisfy_guards()) return std::nullopt;
  const Subgraph& last = segments.back().subgraph;
  if (last.graph.outputs.empty()) return Results();
  Results results = last.run_on_device(symbols);
  if (destination == Destination::Device) {
    keep_on_device(results, last, arguments);
  } else {
    for (ConcreteValue& result : results) result = {result.on_host()};
  }
  return results;
}

/// The sizes of all arguments, one after the other.
std::vector<int64_t> dimensions_of(Arguments arguments) {
  std::vector<int64_t> dimensions;
  for (const ConcreteValue& argument : arguments)
    dimensions.insert(dimensions.end(), argument.host.type.shape.begin(), argument.host.type.shape.end());
  return dimensions;
}

}  // namespace

class TracedFunction::Cache {
 public:
  Results call(std::vector<int64_t> variant, Arguments arguments, const Body& body, const std::vector<bool>& is_open,
               Destination destination);

  /// Whether this process was forked amid a call. That call's thread is gone, so it will never let go of the lock, and
  /// may have left the rest half changed.
  bool is_orphaned() const { return calls_ > 0 && forks_ != fork_count(); }

 private:
  struct Replay {
    /// The values of the symbols, if it may serve these arguments.
    std::optional<SymbolValues> match(Arguments arguments) const;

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
  Results trace(const std::vector<int64_t>& key, Pattern pattern, Arguments arguments, const Body& body,
                Destination destination);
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

Results TracedFunction::call(std::vector<int64_t> variant, Arguments arguments, const Body& body,
                             const std::vector<bool>& is_open, Destination destination) {
  // An orphan is never touched again. The weights and plans outlast it: they change only under the device's lock, which
  // a fork waits for.
  if (Cache* present = cache_; present->is_orphaned()) {
    Cache* empty = new Cache;
    if (!cache_.compare_exchange_strong(present, empty)) delete empty;
  }
  return cache_.load()->call(std::move(variant), arguments, body, is_open, destination);
}

std::optional<SymbolValues> TracedFunction::Cache::Replay::match(Arguments arguments) const {
  const std::vector<int64_t> dimensions = dimensions_of(arguments);
  std::vector<int64_t> values;
  for (size_t place = 0; place < pattern.size(); ++place) {
    if (pattern[place].value_or(dimensions[place]) != dimensions[place]) return std::nullopt;
    if (!pattern[place]) values.push_back(dimensions[place]);
  }
  for (const auto& [argument, elements] : specialized) {
    if (!std::ranges::equal(elements.bytes(), arguments[argument].on_host().bytes())) return std::nullopt;
  }
  SymbolValues result(*symbols, values);
  if (!result.satisfy_guards(segments[0].guards)) return std::nullopt;
  return result;
}

Results TracedFunction::Cache::call(std::vector<int64_t> variant, Arguments arguments, const Body& body,
                                    const std::vector<bool>& is_open, Destination destination) {
  std::vector<int64_t> key = std::move(variant);
  key.insert(key.begin(), std::ssize(key));
  for (const ConcreteValue& argument : arguments) {
    const ValueType& type = argument.host.type;
    key.insert(key.end(), {static_cast<int64_t>(type.dtype), std::ssize(type.shape)});
    // A trace's plans read each argument in one layout.
    const Layout layout = argument.stored.buffer ? argument.stored.layout : row_major(type.shape.size());
    key.insert(key.end(), layout.begin(), layout.end());
  }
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
  if (recurs(dimensions) && std::ranges::none_of(replays_, is_exact))
    return trace(key, exact, arguments, body, destination);
  try {
    for (auto replay = replays_.begin(); replay != replays_.end(); ++replay) {
      std::optional<SymbolValues> symbols = replay->key == key ? replay->match(arguments) : std::nullopt;
      if (!symbols) continue;
      replays_.splice(replays_.begin(), replays_, replay);
      if (std::optional<Results> results = run(replay->segments, 0, arguments, *symbols, destination))
        return *std::move(results);
      break;  // Each further try would run segments in vain.
    }
    return trace(key, pattern, arguments, body, destination);
  } catch (const UsageError&) {
    if (pattern == exact) throw;
  }
  // The error has symbols where its reader needs this call's sizes.
  return trace(key, exact, arguments, body, destination);
}

bool TracedFunction::Cache::recurs(std::vector<int64_t> dimensions) {
  constexpr int64_t kRepeats = 8;
  repeats_ = dimensions == last_dimensions_ ? repeats_ + 1 : 0;
  last_dimensions_ = std::move(dimensions);
  return repeats_ == kRepeats;
}

Results TracedFunction::Cache::trace(const std::vector<int64_t>& key, Pattern pattern, Arguments arguments,
                                     const Body& body, Destination destination) {
  std::erase_if(folded_, [](const auto& entry) { return entry.second.expired(); });
  auto symbols = std::make_unique<SymbolTable>();
  Trace trace(folded_, symbols.get());
  std::vector<Tensor> tensors;
  auto fixed = pattern.begin();
  for (int number = 0; const ConcreteValue& argument : arguments) {
    Shape shape = argument.host.type.shape;
    for (Size& size : shape) {
      if (!*fixed++) size = symbols->add_symbol(size, size);
    }
    const ConcreteValue concrete{{argument.host.type, argument.host.data}, argument.stored, number++};
    tensors.push_back(Trace::argument(std::make_shared<ConcreteValue>(concrete), std::move(shape)));
  }
  Subgraph last = trace.finish(body(tensors));
  std::vector<Trace::Segment>& segments = trace.segments();
  segments.push_back({std::move(last), {}, symbols->guards().size()});
  constants_ = trace.constants();
  Replay replay{key, std::move(pattern), std::move(symbols), {}, std::move(segments), constants_};
  for (const std::shared_ptr<ConcreteValue>& argument : trace.specialized()) {
    const HostArray& given = arguments[argument->argument].on_host();
    replay.specialized.emplace_back(argument->argument, HostArray::copy_of(given.type, given.bytes()));
  }
  SymbolValues present = trace.present_values();
  Results results = run(replay.segments, replay.segments.size() - 1, arguments, present, destination).value();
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

ConcreteValue upload(const HostArray& array) {
  const Recorder::Loan device = Recorder::instance().borrow();
  Memory& memory = device.backend.memory();
  Stored stored = fresh(memory.allocate(array.bytes().size()), row_major(array.type.shape.size()));
  memory.upload(stored.view(), array.bytes());
  return {{array.type}, std::move(stored)};
}

}  // namespace tenun
