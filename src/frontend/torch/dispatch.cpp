#include "frontend/torch/dispatch.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>
#include <torch/library.h>

#include <list>
#include <map>
#include <set>
#include <sstream>
#include <unordered_map>

#include "frontend/torch/boxed.h"
#include "frontend/torch/call.h"
#include "frontend/torch/errors.h"
#include "frontend/torch/fallback.h"
#include "frontend/torch/parts.h"
#include "frontend/torch/scope.h"
#include "ops/primitives.h"

namespace tenun::bridge {
namespace {

std::string describe_argument(const c10::IValue& argument) {
  if (argument.isTensor()) return argument.toTensor().defined() ? describe(argument.toTensor()) : "None";
  if (!argument.isList()) return argument.isGenerator() ? "generator" : c10::str(argument);
  constexpr size_t kShown = 8;
  const c10::ArrayRef<c10::IValue> elements = argument.toListRef();
  std::string list;
  for (const c10::IValue& element : elements.slice(0, std::min(elements.size(), kShown))) {
    list += (list.empty() ? "" : ", ") + describe_argument(element);
  }
  return text("[{}{}]", list, elements.size() > kShown ? ", ..." : "");
}

/// "add(f32[2,3], f32[4], 1)"
std::string describe_call(const c10::FunctionSchema& schema, const torch::jit::Stack& stack) {
  std::string list;
  for (const c10::IValue& argument : torch::jit::last(stack, schema.arguments().size())) {
    list += (list.empty() ? "" : ", ") + describe_argument(argument);
  }
  return text("{}({})", schema.name().substr(schema.name().rfind(':') + 1), list);
}

/// Runs `body`, which leaves the arguments on the stack if it throws. Its errors become PyTorch's, and name the call.
template <typename Body>
void run_operator(const c10::OperatorHandle& op, const torch::jit::Stack& stack, const Body& body) {
  const auto run = [&] {
    try {
      const OperatorScope scope(op.schema().name());
      body();
    } catch (c10::Error& error) {
      error.add_context("in " + describe_call(op.schema(), stack));
      throw;
    }
  };
  with_torch_errors(run, [&] { return describe_call(op.schema(), stack) + ": "; });
}

struct Kernels {
  Kernel real;
  ComplexKernel complex;
};

class NativeKernel final : public c10::OperatorKernel {
 public:
  NativeKernel(const c10::FunctionSchema& schema, Kernels kernels)
      : kernels_(std::move(kernels)),
        arguments_(schema.arguments().size()),
        inputs_(std::ranges::count_if(schema.arguments(), std::not_fn(&c10::Argument::is_out))) {
    for (const c10::Argument& result : schema.returns()) destinations_.push_back(written_argument(schema, result));
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) const {
    run_operator(op, *stack, [&] {
      if (try_run(*stack, kernels_.real)) return;
      if (kernels_.complex && try_run(*stack, [&](Call& call) { kernels_.complex(call, kernels_.real); })) return;
      fall_back(op, *stack);
    });
  }

 private:
  bool try_run(torch::jit::Stack& stack, const Kernel& kernel) const {
    try {
      return run(stack, kernel);
    } catch (const Unsupported&) {
      return false;
    }
  }

  /// False if the kernel declines.
  bool run(torch::jit::Stack& stack, const Kernel& kernel) const {
    const std::span arguments = std::span(stack).last(arguments_);
    const auto destination = [&](size_t result) {
      return result < destinations_.size() && destinations_[result] ? &arguments[*destinations_[result]].toTensor()
                                                                    : nullptr;
    };
    Call call(arguments.first(inputs_), destination(0));
    kernel(call);
    if (call.is_declined()) return false;
    const std::span<Call::Result> results = call.results();
    if (results.size() != destinations_.size()) throw InternalError("the kernel gave {} results", results.size());
    for (size_t index = 0; index < results.size(); ++index) {
      if (!destination(index) || !results[index].value) continue;
      check_destination(*destination(index), results[index], /*resizes=*/destinations_[index] >= inputs_);
    }
    for (size_t index = 0; index < results.size(); ++index) deliver(results[index], destination(index));
    torch::jit::drop(stack, arguments_);
    for (Call::Result& result : results) stack.push_back(std::move(result.ready));
    return true;
  }

  static void deliver(Call::Result& result, const at::Tensor* destination) {
    if (!result.ready.isNone()) return;
    if (destination == nullptr && result.imaginary) {
      result.ready = wrap_parts({result.value, result.imaginary}, result.strides);
      return;
    }
    if (destination == nullptr) {
      result.ready = result.value ? wrap(result.value, result.strides) : at::Tensor();
      return;
    }
    result.ready = *destination;
    if (!result.value) return;
    const at::DimVector sizes = to_dims(result.value.shape());
    if (destination->sizes() != sizes && at::native::resize_output(*destination, sizes) && !result.strides.empty()) {
      destination->unsafeGetTensorImpl()->set_sizes_and_strides(sizes, result.strides);
    }
    if (result.imaginary) return write_parts(*destination, {result.value, result.imaginary});
    write(*destination, prim::cast(result.value, to_dtype(destination->scalar_type())));
  }

  Kernels kernels_;
  size_t arguments_;
  size_t inputs_;
  std::vector<std::optional<size_t>> destinations_;  ///< By result, the argument that it goes into.
};

/// Whether `variant` takes the arguments of `functional`, and writes its results into the first or into `out` ones.
bool is_writing_variant(const c10::FunctionSchema& variant, const c10::FunctionSchema& functional) {
  std::vector<c10::Argument> inputs = variant.arguments();
  std::erase_if(inputs, std::mem_fn(&c10::Argument::is_out));
  const auto same = [](const c10::Argument& a, const c10::Argument& b) { return *a.real_type() == *b.real_type(); };
  const auto is_written = [&](const c10::Argument& result) { return written_argument(variant, result).has_value(); };
  return !variant.returns().empty() && variant.returns().size() == functional.returns().size() &&
         std::ranges::all_of(variant.returns(), is_written) && std::ranges::equal(inputs, functional.arguments(), same);
}

/// Never destroyed, since a daemon thread may call an operator while the process ends.
std::unordered_map<c10::OperatorName, BoxedCall>& kernels_behind_shortcuts() {
  static auto* const kernels = new std::unordered_map<c10::OperatorName, BoxedCall>;
  return *kernels;
}

}  // namespace

void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  run_operator(op, *stack, [&] { fall_back(op, *stack); });
}

void register_operators() {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  std::multimap<std::string, c10::OperatorName> overloads;
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) overloads.emplace(name.name, name);

  // Operators that are named outright come first, so that they win over the variants of others.
  std::vector<std::pair<c10::OperatorHandle, Kernels>> kernels;
  for (const auto& [names, kernel] : Operators::all()) {
    std::istringstream words(names);
    for (std::string word; words >> word;) {
      if (word.find("::") != std::string::npos) continue;
      const size_t dot = word.find('.');
      const std::string overload = dot == std::string::npos ? "" : word.substr(dot + 1);
      kernels.emplace_back(dispatcher.findSchemaOrThrow(("aten::" + word.substr(0, dot)).c_str(), overload.c_str()),
                           Kernels{kernel, ComplexOperators::find(word)});
    }
  }
  for (const auto& [op, kernel] : std::vector(kernels)) {
    for (const std::string& name : {op.schema().name(), op.schema().name() + "_"}) {
      for (auto [entry, end] = overloads.equal_range(name); entry != end; ++entry) {
        const std::optional<c10::OperatorHandle> variant = dispatcher.findSchema(entry->second);
        // A composite gets its gradient from its pieces, and would lose it to a kernel of its own.
        if (!variant || variant->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd)) continue;
        if (is_writing_variant(variant->schema(), op.schema())) kernels.emplace_back(*variant, kernel);
      }
    }
  }

  // A library unregisters its kernels when it is destroyed, so these two never are.
  constexpr auto kKey = c10::DispatchKey::PrivateUse1;
  static auto* const aten = new torch::Library(torch::Library::IMPL, "aten", kKey, __FILE__, __LINE__);
  static auto* const others = new torch::Library(torch::Library::IMPL, "_", kKey, __FILE__, __LINE__);
  std::set<std::string> registered;
  for (const auto& [op, kernel] : kernels) {
    const auto [name, is_new] = registered.insert(c10::toString(op.operator_name()));
    if (!is_new) continue;
    auto native = std::make_unique<NativeKernel>(op.schema(), kernel);
    if (op.hasKernelForDispatchKey(kKey)) {
      kernels_behind_shortcuts()[op.operator_name()] =
          [op = op, kept = std::shared_ptr(std::move(native))](torch::jit::Stack& stack) { (*kept)(op, {}, &stack); };
    } else {
      aten->impl(name->c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(native)));
    }
  }
  others->fallback(torch::CppFunction::makeFromBoxedFunction<run_on_host>());
}

const BoxedCall& kernel_behind_shortcut(const c10::OperatorName& name) { return kernels_behind_shortcuts().at(name); }

void register_library(const std::string& library) {
  static auto* const kept = new std::list<torch::Library>;
  torch::Library& kernels =
      kept->emplace_back(torch::Library::IMPL, library, c10::DispatchKey::PrivateUse1, __FILE__, __LINE__);
  for (const auto& [name, kernel] : Operators::all()) {
    const auto op =
        name.starts_with(library + "::") ? c10::Dispatcher::singleton().findSchema({name, ""}) : std::nullopt;
    if (!op) continue;
    auto native = std::make_unique<NativeKernel>(op->schema(), Kernels{kernel, nullptr});
    kernels.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(native)));
  }
}

}  // namespace tenun::bridge
