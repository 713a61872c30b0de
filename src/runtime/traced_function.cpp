#include "runtime/traced_function.h"

#include <algorithm>

namespace tenun {
namespace {

constexpr size_t kMostReplays = 64;

/// Lends a call's arguments to a piece, which outlives them.
class Binding {
 public:
  Binding(const Piece& piece, std::span<const HostArray> arguments) : piece_(piece) {
    for (const std::shared_ptr<Known>& input : piece.inputs) {
      if (input->argument >= 0) input->host.data = arguments[input->argument].data;
    }
  }
  ~Binding() {
    for (const std::shared_ptr<Known>& input : piece_.inputs) {
      if (input->argument >= 0) input->stored = {};
    }
  }

 private:
  const Piece& piece_;
};

std::vector<HostArray> run(const Piece& piece, std::span<const HostArray> arguments) {
  const Binding binding(piece, arguments);
  std::vector<HostArray> results;
  if (piece.graph.outputs.empty()) return results;
  for (Known& result : piece.run_on_device()) results.push_back(result.on_host());
  return results;
}

}  // namespace

std::vector<HostArray> TracedFunction::call(std::vector<int64_t> variant, std::span<const HostArray> arguments,
                                            const Body& body) {
  variant.insert(variant.begin(), std::ssize(variant));
  for (const HostArray& argument : arguments) append_words({Op::Input, argument.type}, variant);
  const auto is_met = [&](const std::pair<int, HostArray>& guard) {
    return std::ranges::equal(guard.second.bytes(), arguments[guard.first].bytes());
  };
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(replays_, [&](const Replay& replay) {
    return replay.key == variant && std::ranges::all_of(replay.guards, is_met);
  });
  if (found == replays_.end()) return trace(std::move(variant), arguments, body);
  replays_.splice(replays_.begin(), replays_, found);
  return run(found->piece, arguments);
}

std::vector<HostArray> TracedFunction::trace(std::vector<int64_t> key, std::span<const HostArray> arguments,
                                             const Body& body) {
  std::erase_if(folded_, [](const auto& entry) { return entry.second.expired(); });
  Trace trace(folded_);
  std::vector<Tensor> tensors;
  for (int number = 0; const HostArray& argument : arguments) {
    tensors.push_back(Trace::argument(std::make_shared<Known>(Known{{argument.type, argument.data}, {}, number++})));
  }
  Piece piece = trace.finish(body(tensors));
  constants_ = trace.constants();
  std::vector<HostArray> results = run(piece, arguments);
  if (!trace.is_repeatable()) return results;

  Replay replay{std::move(key), {}, std::move(piece), constants_};
  for (const std::shared_ptr<Known>& argument : trace.consulted()) {
    replay.guards.emplace_back(argument->argument, HostArray::copy_of(argument->host.type, argument->host.bytes()));
  }
  replays_.push_front(std::move(replay));
  if (replays_.size() > kMostReplays) replays_.pop_back();
  return results;
}

}  // namespace tenun
