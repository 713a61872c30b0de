#include "device/cuda/sequence.h"

#include <utility>
#include <vector>

#include "device/cuda/memory.h"
#include "device/cuda/program.h"

namespace tenun::cuda {
namespace {

class GraphSequence final : public Sequence {
 public:
  GraphSequence(Context& context, std::span<const Program* const> programs, Dependencies dependencies)
      : context_(context), dependencies_(std::move(dependencies)) {
    size_t arguments = 0;
    for (const Program* each : programs) {
      const auto& program = static_cast<const GpuProgram&>(*each);
      steps_.push_back({program.launch(), arguments, arguments + program.arguments()});
      arguments = steps_.back().end;
    }
    addresses_.resize(arguments);
    for (Address& address : addresses_) parameters_.push_back(&address);
    for (Step& step : steps_) step.launch.parameters = parameters_.data() + step.first;
  }
  ~GraphSequence() override {
    if (graph_ != nullptr) context_.when_idle([&] { drop_graph(); });
  }

  void launch(std::span<const BufferView> arguments) override {
    const Context::Scope scope(context_);
    for (const Step& step : steps_) {
      if (bind(step, arguments) && executable_ != nullptr) {
        context_.submitted(api().update_node(executable_, step.node, &step.launch), "update a graph");
      }
    }
    if (++runs_ == 2 && steps_.size() > 1 && !build_graph()) drop_graph();
    if (executable_ != nullptr) {
      context_.submitted(api().launch_graph(executable_, context_.stream()), "launch a graph");
      return;
    }
    for (const Step& step : steps_) {
      const auto& [function, grid, block, shared_bytes, parameters, extra] = step.launch;
      context_.submitted(api().launch(function, grid[0], grid[1], grid[2], block[0], block[1], block[2], shared_bytes,
                                      context_.stream(), parameters, extra),
                         "launch a kernel");
    }
  }

 private:
  struct Step {
    Launch launch;
    size_t first;  ///< Of its arguments.
    size_t end;
    NodeHandle node = nullptr;
  };

  /// Returns whether any of the step's arguments has moved.
  bool bind(const Step& step, std::span<const BufferView> arguments) {
    bool moved = false;
    for (size_t place = step.first; place < step.end; ++place) {
      const Address address = address_of(arguments[place]);
      moved |= std::exchange(addresses_[place], address) != address;
    }
    return moved;
  }

  /// Returns false if there is no room for a graph. The kernels can do without.
  bool build_graph() {
    const auto fits = [&](Result result) {
      if (result != Result::OutOfMemory) context_.submitted(result, "build a graph");
      return result == Result::Success;
    };
    if (!fits(api().create_graph(&graph_, 0))) return false;
    for (size_t number = 0; number < steps_.size(); ++number) {
      std::vector<NodeHandle> awaited;
      for (const int earlier : dependencies_[number]) awaited.push_back(steps_[earlier].node);
      Step& step = steps_[number];
      if (!fits(api().add_node(&step.node, graph_, awaited.data(), awaited.size(), &step.launch))) return false;
    }
    ExecutableHandle made = nullptr;
    if (!fits(api().instantiate(&made, graph_, 0))) return false;
    executable_ = made;
    return true;
  }

  void drop_graph() {
    if (executable_ != nullptr) api().destroy_executable(std::exchange(executable_, nullptr));
    if (graph_ != nullptr) api().destroy_graph(std::exchange(graph_, nullptr));
  }

  Context& context_;
  Dependencies dependencies_;
  std::vector<Step> steps_;
  std::vector<Address> addresses_;
  std::vector<void*> parameters_;  ///< Each points to its address.
  int64_t runs_ = 0;
  GraphHandle graph_ = nullptr;  ///< Kept for its nodes, by which those of the executable are named.
  ExecutableHandle executable_ = nullptr;
};

}  // namespace

std::unique_ptr<Sequence> make_sequence(Context& context, std::span<const Program* const> programs,
                                        const Dependencies& dependencies) {
  return std::make_unique<GraphSequence>(context, programs, dependencies);
}

}  // namespace tenun::cuda
