#include "frontend/torch/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <cstring>

#include "frontend/torch/storage.h"
#include "graph/evaluate.h"
#include "platform/error.h"
#include "record/recorder.h"

namespace tenun::bridge {
namespace {

/// Its bytes are the state that programs save in their checkpoints.
struct State {
  uint64_t seed = 0;
  uint64_t counter = 0;
};

class CountingGenerator final : public c10::GeneratorImpl {
 public:
  explicit CountingGenerator(State next)
      : GeneratorImpl(kDevice, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)), next_(next) {}

  uint64_t current_seed() const override { return next_.seed; }
  void set_current_seed(uint64_t seed) override { next_ = {seed, 0}; }
  uint64_t get_offset() const override { return next_.counter; }
  void set_offset(uint64_t offset) override { next_.counter = offset; }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return current_seed();
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase state = at::detail::empty_cpu({sizeof(next_)}, at::kByte);
    std::memcpy(state.mutable_data_ptr(), &next_, sizeof(next_));
    return state.getIntrusivePtr();
  }

  void set_state(const c10::TensorImpl& state) override {
    at::detail::check_rng_state(state);
    TORCH_CHECK(state.numel() == sizeof(next_), "the state of a tenun generator has ", sizeof(next_), " bytes, not ",
                state.numel());
    std::memcpy(&next_, state.data(), sizeof(next_));
  }

 private:
  GeneratorImpl* clone_impl() const override { return new CountingGenerator(next_); }

  State next_;
};

}  // namespace

at::Generator make_generator() { return at::make_generator<CountingGenerator>(State{c10::default_rng_seed_val, 0}); }

const at::Generator& default_generator() {
  // Never destroyed, because Python may hold it past the static objects.
  static const auto* const generator = [] {
    auto* made = new at::Generator(make_generator());
    made->seed();
    return made;
  }();
  return *generator;
}

ops::RandomStream reserve_random(const c10::IValue& generator, int64_t count) {
  at::Generator source = generator.isNone() ? default_generator() : generator.toGenerator();
  if (source.device().type() != kDevice.type()) {
    throw UsageError("Expected a 'tenun' device type for generator but found '{}'", source.device().str());
  }
  Recorder::instance().spoil_capture();
  const std::scoped_lock lock(source.mutex());
  ops::RandomStream reserved{source.current_seed(), source.get_offset()};
  source.set_offset(reserved.counter + count);
  return reserved;
}

at::Generator draw_host_generator(const c10::IValue& generator) {
  const ops::RandomStream stream = reserve_random(generator, 1);
  const std::array operands = {Scalar{DType::U64, stream.seed}, Scalar{DType::U64, stream.counter}};
  return at::detail::createCPUGenerator(evaluate(Op::Random, DType::U64, operands).bits);
}

}  // namespace tenun::bridge
