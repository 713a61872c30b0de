// The long tail of operators, by PyTorch's own decompositions. Python traces one for each signature, and this replays
// it.

#include <ATen/EmptyTensor.h>
#include <ATen/ScalarOps.h>
#include <ATen/ThreadLocalState.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>

#include <deque>
#include <future>
#include <sstream>

#include "frontend/torch/boxed.h"
#include "frontend/torch/call.h"
#include "frontend/torch/parts.h"
#include "platform/system.h"

namespace tenun::bridge {
namespace {

/// Each is compared with the CPU's kernel on special values by the tests. Not every decomposition passes that.
constexpr std::array kDecomposed = {
    "_prelu_kernel",
    "_prelu_kernel_backward",
    "_weight_norm_interface",
    "aminmax",
    "channel_shuffle",
    "glu",
    "glu_backward",
    "hardshrink",
    "heaviside",
    "im2col",
    "isin.Scalar_Tensor",
    "isin.Tensor_Scalar",
    "linalg_cross",
    "log_sigmoid_backward",
    "log_sigmoid_forward",
    "logaddexp2",
    "logit",
    "logit_backward",
    "mish",
    "renorm",
    "round.decimals",
    "sinc",
    "softshrink",
    "special_entr",
    "special_log_ndtr",
    "trace",
    "unfold_backward",
};
constexpr size_t kRememberedPrograms = 4096;

/// Calls of other operators, in which tensors on the meta device stand for the values.
struct Program {
  struct Step {
    c10::OperatorHandle op;
    torch::jit::Stack arguments;
    std::vector<at::Tensor> results;
  };

  std::vector<at::Tensor> inputs;
  std::vector<Step> steps;
  std::vector<at::Tensor> outputs;
  std::vector<c10::DimVector> output_strides;
};

/// The tensors among `values` and in their lists.
std::vector<at::Tensor> tensors_in(c10::ArrayRef<c10::IValue> values) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& value : values)
    map_tensors(value, [&](const at::Tensor& x) { return tensors.emplace_back(x); });
  return tensors;
}

/// Reads what `tenun/torch/_decompositions.py` gives. The program gets placeholders of its own, as touching a tensor
/// that Python knows can take Python's lock.
class ProgramReader {
 public:
  Program read(const c10::IValue& traced) {
    const auto& parts = traced.toTupleRef().elements();
    Program program{placeholders(parts[0]), {}, {}, {}};
    for (const c10::IValue& step : parts[1].toTupleRef().elements()) program.steps.push_back(read_step(step));
    program.outputs = placeholders(parts[2]);
    for (const at::Tensor& model : placeholders(parts[3])) program.output_strides.emplace_back(model.strides());
    return program;
  }

 private:
  Program::Step read_step(const c10::IValue& traced) {
    const auto& parts = traced.toTupleRef().elements();
    const c10::OperatorHandle op =
        c10::Dispatcher::singleton().findSchemaOrThrow(parts[0].toStringRef().c_str(), parts[1].toStringRef().c_str());
    Program::Step step{op, {}, placeholders(parts[3])};
    for (const c10::IValue& value : parts[2].toTupleRef().elements()) {
      step.arguments.push_back(argument(value, op.schema().arguments().at(step.arguments.size()).type()));
    }
    return step;
  }

  c10::IValue argument(const c10::IValue& value, c10::TypePtr type) {
    if (value.isNone()) return value;
    if (value.isTensor()) return placeholder(value.toTensor());
    if (value.isDevice()) return value.toDevice().is_meta() ? kDevice : value.toDevice();
    if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
    if (type->kind() == c10::TypeKind::TensorType) return at::native::wrapped_scalar_tensor(value.toScalar());
    if (!value.isTuple()) return value;
    c10::impl::GenericList list(type->containedType(0));
    for (const c10::IValue& element : value.toTupleRef().elements())
      list.push_back(argument(element, list.elementType()));
    return list;
  }

  const at::Tensor& placeholder(const at::Tensor& traced) {
    at::Tensor& own = placeholders_[traced.unsafeGetTensorImpl()];
    if (!own.defined()) own = at::detail::empty_strided_meta(traced.sizes(), traced.strides(), traced.scalar_type());
    return own;
  }

  std::vector<at::Tensor> placeholders(const c10::IValue& tuple) {
    std::vector<at::Tensor> tensors;
    for (const c10::IValue& element : tuple.toTupleRef().elements()) tensors.push_back(placeholder(element.toTensor()));
    return tensors;
  }

  std::unordered_map<const c10::TensorImpl*, at::Tensor> placeholders_;
};

/// Null if the call is to fall back.
std::shared_ptr<const Program> trace(std::string_view name, const std::vector<c10::IValue>& arguments) {
  torch::jit::Stack stack{std::string(name), c10::ivalue::Tuple::create(arguments)};
  c10::Dispatcher::singleton().findSchemaOrThrow("tenun::_trace", "").callBoxed(stack);
  return stack[0].isNone() ? nullptr : std::make_shared<const Program>(ProgramReader().read(stack[0]));
}

std::string signature_of(std::string_view name, const std::vector<c10::IValue>& arguments) {
  std::ostringstream signature;
  signature << name << ' ' << c10::get_default_dtype_as_scalartype();
  const auto describe_tensor = [](const at::Tensor& x) { return c10::str(x.scalar_type(), x.sizes(), x.strides()); };
  for (const c10::IValue& argument : arguments) signature << ' ' << map_tensors(argument, describe_tensor);
  return signature.str();
}

/// The latest programs. No lock is held while one is traced, so two threads may both trace it.
class ProgramCache {
 public:
  static ProgramCache& instance() {
    static auto* const cache = [] {
      const auto unlock = [] { instance().mutex_.unlock(); };
      at_fork([] { instance().mutex_.lock(); }, unlock, unlock);
      return new ProgramCache;
    }();
    return *cache;
  }

  std::shared_ptr<const Program> find(std::string_view name, const std::vector<c10::IValue>& arguments) {
    std::string signature = signature_of(name, arguments);
    std::unique_lock lock(mutex_);
    if (const auto found = programs_.find(signature); found != programs_.end()) return found->second;
    lock.unlock();
    std::shared_ptr<const Program> program = trace(name, arguments);
    lock.lock();
    if (programs_.emplace(signature, program).second) arrivals_.push_back(std::move(signature));
    if (arrivals_.size() > kRememberedPrograms) {
      programs_.erase(arrivals_.front());
      arrivals_.pop_front();
    }
    return program;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const Program>> programs_;
  std::deque<std::string> arrivals_;
};

void replay(const Program& program, const std::vector<Complex>& inputs, Call& call) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  std::unordered_map<const c10::TensorImpl*, at::Tensor> tensors;
  const auto real = [&](const at::Tensor& x) { return x.is_meta() ? tensors.at(x.unsafeGetTensorImpl()) : x; };
  const auto bind = [&](const at::Tensor& placeholder, at::Tensor tensor) {
    if (tensor.sizes() != placeholder.sizes() || tensor.dtype() != placeholder.dtype()) throw Unsupported();
    // The views that follow were made for these strides. They cannot differ for a view itself.
    if (tensor.strides() != placeholder.strides() && is_on_device(tensor) && tensor.storage().unique()) {
      tensor = wrap_parts(read_parts(tensor), placeholder.strides());
    }
    tensors[placeholder.unsafeGetTensorImpl()] = std::move(tensor);
  };
  for (size_t index = 0; index < inputs.size(); ++index) bind(program.inputs.at(index), wrap_parts(inputs[index]));
  for (const Program::Step& step : program.steps) {
    torch::jit::Stack stack;
    for (const c10::IValue& argument : step.arguments) stack.push_back(map_tensors(argument, real));
    step.op.callBoxed(stack);
    const std::vector<at::Tensor> results = tensors_in(stack);
    if (results.size() != step.results.size()) throw Unsupported();
    for (size_t index = 0; index < results.size(); ++index) bind(step.results[index], results[index]);
  }
  for (size_t index = 0; index < program.outputs.size(); ++index) {
    call.give_parts(read_parts(real(program.outputs[index])), program.output_strides[index]);
  }
}

/// PyTorch's state on a new thread: no autocast, no transforms, and none of the user's modes.
const at::ThreadLocalState& plain_state() {
  static const auto* const state = std::async(std::launch::async, [] { return new at::ThreadLocalState; }).get();
  return *state;
}

void decompose(std::string_view name, Call& call) {
  // A decomposition that leads back to its own operator ends in the fallback.
  thread_local std::vector<std::string_view> replaying;
  if (std::ranges::find(replaying, name) != replaying.end()) throw Unsupported();
  std::vector<c10::IValue> arguments;
  for (size_t position = 0; position < call.size(); ++position) {
    const bool is_absent = !call.has(position);
    arguments.push_back(is_absent ? c10::IValue() : call[position]);
  }
  std::vector<Complex> inputs;
  for (const at::Tensor& tensor : tensors_in(arguments)) {
    if (!is_on_device(tensor)) throw Unsupported();
    inputs.push_back(read_parts(tensor));
  }
  const at::ThreadLocalStateGuard plain(plain_state());
  const std::shared_ptr<const Program> program = ProgramCache::instance().find(name, arguments);
  if (!program) throw Unsupported();
  replaying.push_back(name);
  const auto leave = c10::make_scope_exit([] { replaying.pop_back(); });
  replay(*program, inputs, call);
}

const Operators kOperators([] {
  std::vector<Operators::Entry> entries;
  for (const char* name : kDecomposed) entries.push_back({name, [name](Call& call) { decompose(name, call); }});
  return entries;
}());

}  // namespace
}  // namespace tenun::bridge
