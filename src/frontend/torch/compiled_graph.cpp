// A graph of `torch.compile` that needs no gradients. Its Python runs once for each form of its arguments, while the
// recorder captures it. Later calls go straight to the plan.

#include <ATen/autocast_mode.h>
#include <ATen/core/grad_mode.h>
#include <c10/util/flat_hash_map.h>
#include <torch/custom_class.h>

#include <algorithm>
#include <list>

#include "frontend/torch/errors.h"
#include "frontend/torch/precision.h"
#include "frontend/torch/storage.h"
#include "frontend/torch/storage_variable.h"
#include "frontend/torch/whole_layers.h"
#include "record/recorder.h"

namespace tenun::bridge {
namespace {

constexpr size_t kMaxForms = 16;

using Words = std::vector<int64_t>;

/// The arguments of a call.
struct Arguments {
  Words form;                        ///< All that decides what the call records, but for the elements.
  std::vector<Variable*> variables;  ///< Each once.
};

/// The settings that operators consult.
Words settings() {
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  return {static_cast<int64_t>(keys.included_.raw_repr()),
          static_cast<int64_t>(keys.excluded_.raw_repr()),
          static_cast<int64_t>(at::GradMode::is_enabled()),
          static_cast<int64_t>(at::autocast::get_autocast_dtype(kDevice.type())),
          static_cast<int64_t>(c10::get_default_dtype_as_scalartype()),
          static_cast<int64_t>(allows_tf32(at::Float32Op::MATMUL)),
          static_cast<int64_t>(allows_tf32(at::Float32Op::CONV))};
}

/// A write to such a tensor may have to be told to autograd.
bool may_have_history(const at::Tensor& tensor) {
  return tensor.requires_grad() && (tensor.is_view() || !tensor.is_leaf());
}

/// Nothing unless all tensors are ordinary and nothing traces the call.
std::optional<Arguments> describe_arguments(const Tensors& tensors, const Words& numbers) {
  if (is_traced() || !std::ranges::all_of(tensors, is_ordinary)) return std::nullopt;
  Arguments arguments{settings(), {}};
  Words& form = arguments.form;
  constexpr size_t kUsualWords = 16;
  form.reserve(kUsualWords * tensors.size());
  form.insert(form.end(), numbers.begin(), numbers.end());
  ska::flat_hash_map<const Variable*, int64_t> positions(2 * tensors.size());
  for (const at::Tensor& tensor : tensors) {
    form.insert(form.end(),
                {static_cast<int64_t>(tensor.key_set().raw_repr()), static_cast<int64_t>(tensor.scalar_type()),
                 static_cast<int64_t>(tensor.requires_grad()), static_cast<int64_t>(may_have_history(tensor)),
                 static_cast<int64_t>(tensor.storage().nbytes()), tensor.storage_offset(), tensor.dim()});
    form.insert(form.end(), tensor.sizes().begin(), tensor.sizes().end());
    form.insert(form.end(), tensor.strides().begin(), tensor.strides().end());
    if (!has_variable(tensor)) continue;
    StorageVariable& variable = variable_of(tensor.storage());
    const auto [entry, is_new] = positions.emplace(&variable, std::ssize(arguments.variables));
    if (is_new) arguments.variables.push_back(&variable);
    form.insert(form.end(), {entry->second, static_cast<int64_t>(variable.is_read_only)});
  }
  return arguments;
}

Words versions_of(const Tensors& tensors) {
  Words versions;
  versions.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) versions.push_back(tensor.is_inference() ? 0 : tensor._version());
  return versions;
}

/// A result with a storage of its own.
struct NewTensor {
  explicit NewTensor(const at::Tensor& like)
      : type(like.scalar_type()),
        sizes(like.sizes()),
        strides(like.strides()),
        offset(like.storage_offset()),
        storage_elements(static_cast<int64_t>(like.storage().nbytes() / like.itemsize())) {}

  static bool can_describe(const at::Tensor& tensor) {
    return is_ordinary(tensor) && !tensor.requires_grad() && !tensor.is_conj() && !tensor.is_neg() &&
           tensor.is_inference() == c10::InferenceMode::is_enabled() &&
           tensor.storage().nbytes() % tensor.itemsize() == 0 &&
           !(has_variable(tensor) && variable_of(tensor.storage()).is_read_only);
  }

  at::Tensor holding(Tensor value) const {
    at::Tensor tensor = allocate(type, {storage_elements});
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
    if (value) variable_of(tensor.storage()).set(std::move(value));
    return tensor;
  }

  at::ScalarType type;
  at::DimVector sizes;
  at::DimVector strides;
  int64_t offset;
  int64_t storage_elements;
};

/// What to do for arguments of one form.
struct Replay {
  Words form;
  std::shared_ptr<CapturedCall> call;
  std::vector<size_t> written;  ///< The arguments whose versions rise.
  std::vector<NewTensor> made;
  std::vector<size_t> results;  ///< Positions among the arguments, and then among those that are made.
};

/// Fills in the results, and gives the values of the new ones. Nothing if a result shares its storage with another
/// tensor, since autograd would have to be told how.
std::optional<std::vector<Tensor>> describe_results(Tensors known, const Tensors& results, Replay& replay) {
  std::vector<Tensor> values;
  for (const at::Tensor& result : results) {
    const auto is_same = [&](const at::Tensor& other) { return other.is_same(result); };
    const auto is_alias = [&](const at::Tensor& other) { return other.is_alias_of(result); };
    replay.results.push_back(std::ranges::find_if(known, is_same) - known.begin());
    if (replay.results.back() < known.size()) continue;
    if (!NewTensor::can_describe(result) || std::ranges::any_of(known, is_alias)) return std::nullopt;
    known.push_back(result);
    replay.made.emplace_back(result);
    values.push_back(has_variable(result) ? variable_of(result.storage()).get() : Tensor());
  }
  return values;
}

/// A call whose Python is running.
struct OpenCapture final : torch::CustomClassHolder {
  int64_t number = 0;
  Tensors tensors;
  Words numbers;
  Words versions;
  Arguments arguments;
};

class CompiledGraph final : public torch::CustomClassHolder {
 public:
  /// Nothing if the call has to be recorded.
  std::optional<Tensors> replay(Tensors tensors, const Words& numbers) {
    std::optional<Tensors> results;
    with_torch_errors([&] {
      const std::optional<Arguments> arguments = describe_arguments(tensors, numbers);
      if (!arguments) return;
      const std::shared_ptr<const Replay> known = find(arguments->form);
      if (!known) return;
      std::optional<std::vector<Tensor>> values = Recorder::instance().replay(*known->call, arguments->variables);
      if (!values) return;
      for (const size_t position : known->written) tensors[position].unsafeGetTensorImpl()->bump_version();
      for (size_t made = 0; made < values->size(); ++made)
        tensors.push_back(known->made[made].holding(std::move((*values)[made])));
      results.emplace();
      for (const size_t position : known->results) results->push_back(tensors[position]);
    });
    return results;
  }

  /// Nothing if the call cannot be captured now.
  static std::optional<c10::intrusive_ptr<OpenCapture>> begin(const c10::intrusive_ptr<CompiledGraph>& /*self*/,
                                                              Tensors tensors, Words numbers) {
    std::optional<c10::intrusive_ptr<OpenCapture>> begun;
    with_torch_errors([&] {
      std::optional<Arguments> arguments = describe_arguments(tensors, numbers);
      if (!arguments) return;
      const std::optional<int64_t> number = Recorder::instance().begin_capture(arguments->variables);
      if (!number) return;
      OpenCapture& open = *begun.emplace(c10::make_intrusive<OpenCapture>());
      open.number = *number;
      open.versions = versions_of(tensors);
      open.tensors = std::move(tensors);
      open.numbers = std::move(numbers);
      open.arguments = *std::move(arguments);
    });
    return begun;
  }

  /// Says whether the call can be replayed. It has then run, by the plan that a replay will take.
  bool end(const c10::intrusive_ptr<OpenCapture>& open, const Tensors& results) {
    bool is_captured = false;
    with_torch_errors([&] {
      std::shared_ptr<const Replay> replay = capture(*open, results);
      is_captured = replay != nullptr;
      if (!is_captured) return Recorder::instance().spoil_capture();
      keep(std::move(replay));
      Recorder::instance().flush();
    });
    return is_captured;
  }

 private:
  static std::shared_ptr<const Replay> capture(const OpenCapture& open, const Tensors& results) {
    const std::optional<Arguments> after = describe_arguments(open.tensors, open.numbers);
    if (!after || after->form != open.arguments.form || after->variables != open.arguments.variables) return nullptr;
    auto replay = std::make_shared<Replay>();
    replay->form = after->form;
    const std::optional<std::vector<Tensor>> values = describe_results(open.tensors, results, *replay);
    if (!values) return nullptr;
    const Words versions = versions_of(open.tensors);
    for (size_t position = 0; position < versions.size(); ++position) {
      if (versions[position] == open.versions[position]) continue;
      if (may_have_history(open.tensors[position])) return nullptr;
      replay->written.push_back(position);
    }
    replay->call = Recorder::instance().end_capture(open.number, after->variables, *values);
    return replay->call ? replay : nullptr;
  }

  std::shared_ptr<const Replay> find(const Words& form) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(replays_, form, &Replay::form);
    if (found == replays_.end()) return nullptr;
    replays_.splice(replays_.begin(), replays_, found);
    return replays_.front();
  }

  void keep(std::shared_ptr<const Replay> replay) {
    const std::scoped_lock lock(mutex_);
    replays_.remove_if([&](const auto& other) { return other->form == replay->form; });
    if (replays_.size() == kMaxForms) replays_.pop_back();
    replays_.push_front(std::move(replay));
  }

  SpinLock mutex_;
  std::list<std::shared_ptr<const Replay>> replays_;  ///< The latest used first.
};

TORCH_LIBRARY_FRAGMENT(tenun, library) {
  library.class_<OpenCapture>("OpenCapture");
  library.class_<CompiledGraph>("CompiledGraph")
      .def(torch::init<>())
      .def("replay", &CompiledGraph::replay)
      .def("begin", &CompiledGraph::begin)
      .def("end", &CompiledGraph::end);
}

}  // namespace
}  // namespace tenun::bridge
