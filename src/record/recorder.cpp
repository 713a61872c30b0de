#include "record/recorder.h"

#include <algorithm>
#include <utility>

#include "backend/open.h"
#include "check/checked_backend.h"
#include "device/host_memory.h"
#include "execute/download.h"
#include "execute/origin.h"
#include "execute/stats.h"
#include "platform/error.h"
#include "platform/interrupt.h"
#include "platform/prefetch.h"
#include "platform/system.h"
#include "record/index_range.h"
#include "record/uncut_scope.h"
#include "setup/device_choice.h"

namespace tenun {
namespace {

// A graph past a soft cap is cut where it begins to repeat itself, so that a loop is cut at the same phase each time.
// At kHardFactor times a soft cap it is cut wherever it stands.
constexpr int64_t kSoftNodes = 16'384;
constexpr int64_t kSoftUploadBytes = int64_t{32} << 20;
constexpr int64_t kHardFactor = 4;

/// Copying a value of this size costs about as much as a cut.
constexpr int64_t kLargeBytes = int64_t{256} << 10;

bool is_stored_row_major(const Stored& stored, const Shape& shape) {
  return stored.buffer && is_row_major(shape, stored.layout);
}

std::unique_ptr<Backend> open_default_backend() {
  const std::optional<CheckOptions> checks = CheckOptions::from_environment();
  const std::string name = default_device();
  std::unique_ptr<Backend> backend = open_backend(name);
  stats().device = name;
  if (!checks) return backend;
  trace_origins();
  return make_checked_backend(std::move(backend), *checks);
}

}  // namespace

Recorder::Recorder(std::unique_ptr<Backend> backend)
    : backend_(std::move(backend)), plans_(*backend_), forks_(fork_count()) {}

Recorder& Recorder::instance() {
  // Never destroyed: tensors and threads may outlive the static objects.
  static Recorder* const recorder = [] {
    auto* made = new Recorder(open_default_backend());
    const auto unlock = [] { instance().mutex_.unlock(); };
    at_fork([] { instance().mutex_.lock(); }, unlock, unlock);
    return made;
  }();
  return *recorder;
}

Tensor Recorder::add_node(Node&& node, Operands operands) {
  const Lock lock(*this);
  cut_if_full(node.op, node.type);
  if (node.op == Op::View) return append_view(node, *operands[0]);
  if (node.op == Op::Update && operands.size() == 2) return append_update(node, *operands[0], *operands[1]);
  return append(node, operands);
}

Tensor Recorder::add_parameter(Scalar value) {
  const Lock lock(*this);
  cut_if_full(Op::Parameter, {value.dtype, {}});
  Tensor result = append_parameter(value);
  if (is_integer(value.dtype) && value.dtype != DType::U64) {
    result.value_->range.emplace(value.to_integer(), value.to_integer());
  }
  return result;
}

Tensor Recorder::append_view(Node& node, const Tensor& source) {
  const Value& whole = *source.value_;
  const bool is_flat = is_stored_row_major(whole.stored, source.shape());
  if (node.elements() == 0 || !whole.stored.buffer || (!is_flat && whole.stored.layout[0] != 0)) {
    return append(node, std::array{&source});
  }
  // The slice of memory that the view spans becomes an input of its own: in elements, or else in outermost rows.
  auto& [strides, offset] = std::get<Placement>(node.attributes);
  const auto [least, greatest] = affine_range(strides, offset, node.shape());
  const Size elements = source.elements();
  const int64_t unit = is_flat ? Size(1) : elements / source.dim(0);
  const int64_t first = least / unit * unit;
  const int64_t units = (greatest - first) / unit + 1;
  if (units * unit == elements) return append(node, std::array{&source});
  Shape spanned = is_flat ? Shape(1) : source.shape();
  spanned[0] = units;
  const Tensor slice(std::make_shared<Value>(Value{{source.dtype(), std::move(spanned)}}));
  slice.value_->stored = {whole.stored.buffer, whole.stored.offset + first * size_of(source.dtype()),
                          is_flat ? row_major(1) : whole.stored.layout, whole.stored.derived};
  slice.value_->failure = whole.failure;
  note_slice(slice, source);
  offset -= first;
  return append(node, std::array{&slice});
}

Tensor Recorder::append_update(Node& node, const Tensor& base, const Tensor& value) {
  if (!is_stored_row_major(base.value_->stored, base.shape())) return append(node, std::array{&base, &value});
  auto& [strides, offset] = std::get<Placement>(node.attributes);
  const int64_t first = affine_range(strides, offset, value.shape()).first;
  offset -= first;
  const Tensor shift = append_parameter(Scalar::from_integer(DType::I64, first));
  return append(node, std::array{&base, &value, &shift});
}

Tensor Recorder::add_requirement(const Tensor& subject, const Tensor& holds, std::exception_ptr failure) {
  std::shared_ptr<const Origin> origin = OriginScope::find();
  const Lock lock(*this);
  // Nothing is overwritten before a graph's requirements hold. So an update that this one needs, as a sampled token
  // needs a cache of keys, would have to copy its base.
  const Value& condition = *holds.value_;
  if (condition.is_pending() && pending_.follows_update[condition.node]) cut_early(false);
  Tensor result = append(identity_view(subject), std::array{&subject});
  if (condition.failure) {
    result.value_->failure = condition.failure;
    pending_.has_failures = true;
  }
  const std::shared_ptr<Journal::Thread>& thread = journal_.thread();
  pending_.requirements.push_back({result.value_->node,
                                   node_of(holds.value_),
                                   {std::move(failure), time(), thread->pass},
                                   std::move(origin),
                                   thread});
  return result;
}

bool Recorder::has_host_memory() const { return dynamic_cast<const HostMemory*>(&backend_->memory()) != nullptr; }

Tensor Recorder::add_data(ValueType type, std::span<const std::byte> bytes) {
  return add_stored(std::move(type), bytes, nullptr);
}

Tensor Recorder::adopt(ValueType type, const std::shared_ptr<std::byte>& bytes) {
  const size_t size = type.bytes();
  return add_stored(std::move(type), {bytes.get(), size}, has_host_memory() ? HostMemory::adopt(bytes, size) : nullptr);
}

Tensor Recorder::add_stored(ValueType type, std::span<const std::byte> bytes, std::shared_ptr<Buffer> buffer) {
  auto value = std::make_shared<Value>(Value{std::move(type)});
  value->range = index_range(value->type, bytes);
  const Lock lock(*this);
  cut_if_full(Op::Input, value->type);
  if (!buffer) {
    try {
      buffer = backend().memory().allocate(bytes.size());
    } catch (const OutOfMemoryError& error) {
      pending_.graph.outputs().clear();
      throw_out_of_memory(error, false);
    }
    backend().memory().upload({buffer.get()}, bytes);
  }
  value->stored = fresh(std::move(buffer), row_major(value->type.shape.size()));
  // Uploads that come before any operation, such as a model's weights, are not held by the graph's growth.
  if (pending_.graph.size() > 0) pending_.bytes_uploaded += std::ssize(bytes);
  Tensor uploaded(std::move(value));
  note_constant(uploaded);
  return uploaded;
}

const Stored& Recorder::computed(const Value& value) {
  pending_.capture.reset();
  std::exception_ptr finding;
  while (value.is_pending()) {
    try {
      try_run_pending(finding);
    } catch (const OutOfMemoryError&) {
      try {
        try_run_alone({value.node});
      } catch (const OutOfMemoryError& error) {
        throw_out_of_memory(error, false);
      }
    }
  }
  if (finding) std::rethrow_exception(finding);
  if (value.failure) throw_from_read(value.failure);
  return value.stored;
}

void Recorder::read_data(const Tensor& tensor, std::span<std::byte> bytes) {
  const Lock lock(*this);
  const Stored& stored = computed(*tensor.value_);
  download(plans_, backend().memory(), tensor.type(), stored, bytes);
}

std::shared_ptr<const std::byte> Recorder::share(const Tensor& tensor) {
  if (!has_host_memory()) return nullptr;
  const Lock lock(*this);
  const Stored& stored = computed(*tensor.value_);
  if (!is_row_major(tensor.shape(), stored.layout)) return nullptr;
  backend().wait();
  // A buffer with a second holder is never donated.
  return {stored.buffer, HostMemory::address(stored.view())};
}

void Recorder::cut() {
  const Lock lock(*this);
  std::exception_ptr finding;
  try {
    do {
      throw_unthrown();
    } while (!try_run_pending(finding));
  } catch (const OutOfMemoryError& error) {
    throw_out_of_memory(error, false);
  }
  if (finding) std::rethrow_exception(finding);
}

void Recorder::flush() {
  const Lock lock(*this);
  try {
    run_pending();
  } catch (const OutOfMemoryError& error) {
    throw_out_of_memory(error, false);
  }
}

void Recorder::wait() {
  flush();
  const Lock lock(*this);
  backend().wait();
}

void Recorder::check_capacity(size_t bytes) {
  if (bytes <= capacity()) return;
  const Lock lock(*this);
  pending_.graph.outputs().clear();
  throw_out_of_memory(OutOfMemoryError("tenun is out of memory: tried to allocate {} bytes on a device that holds {}",
                                       bytes, capacity()),
                      false);
}

void Recorder::drain() {
  const Lock lock(*this);
  if (fork_count() == forks_) backend_->wait();
}

void Recorder::end_backward_pass(Journal::Variables gradients, bool continues) {
  const Lock lock(*this);
  pending_.capture.reset();
  try {
    if (pending_.has_ended_pass) run_pending();
  } catch (const OutOfMemoryError& error) {
    throw_out_of_memory(error, true);
  }
  pending_.has_ended_pass = true;
  if (!continues) journal_.end_backward_pass(std::move(gradients));
}

Backend& Recorder::backend() {
  if (fork_count() != forks_ && !backend_->survives_fork()) {
    throw UsageError(
        "a forked process cannot use the GPU that its parent opened. Keep its tensors on the CPU, or start it with "
        "the 'spawn' method.");
  }
  if (unfinished_) unfinished_();
  unfinished_ = nullptr;
  return *backend_;
}

std::shared_ptr<Tensor::Value> Recorder::make_value(const ValueType& type) {
  if (spare_values_.empty()) return std::make_shared<Value>(Value{type});
  std::shared_ptr<Value> value = std::move(spare_values_.back());
  spare_values_.pop_back();
  constexpr int kAhead = 4;
  if (spare_values_.size() >= kAhead) prefetch(spare_values_.end()[-kAhead].get());
  value->type = type;
  return value;
}

NodeId Recorder::node_of(const std::shared_ptr<Value>& value) {
  if (value->node < 0) {
    const auto slot = static_cast<int>(pending_.inputs.size());
    value->node = pending_.graph.add_input(value->type, value->stored.layout, slot);
    pending_.inputs.push_back(value->node);
    pending_.values.push_back(value);
    pending_.follows_update.push_back(false);
  }
  return value->node;
}

Tensor Recorder::append(const Node& node, Operands operands) {
  std::shared_ptr<Value> value = make_value(node.type);
  operand_nodes_.clear();
  for (const Tensor* operand : operands) operand_nodes_.push_back(node_of(operand->value_));
  const bool writes_in_part = node.op == Op::Update || node.op == Op::Scatter;
  bool follows_update =
      writes_in_part && pending_.graph[operand_nodes_[0]].op == Op::Input && node.type.bytes() >= kLargeBytes;
  for (const NodeId operand : operand_nodes_) {
    follows_update = follows_update || pending_.follows_update[operand];
    const std::shared_ptr<const Failure>& failure = pending_.values[operand]->failure;
    if (failure) value->failure = earlier(value->failure, failure);
  }
  pending_.has_failures = pending_.has_failures || value->failure;
  value->pass = journal_.thread()->pass;
  value->node = pending_.graph.add(node, operand_nodes_);
  pending_.values.push_back(value);
  pending_.follows_update.push_back(follows_update);
  time_.store(time() + 1, std::memory_order_relaxed);
  if (traces_origins()) {
    pending_.origins.resize(pending_.graph.size());
    pending_.origins.back() = OriginScope::known();
  }
  return Tensor(std::move(value));
}

Tensor Recorder::append_parameter(Scalar value) {
  const Slot slot{static_cast<int>(pending_.parameters.size())};
  pending_.parameters.push_back(value.bits);
  return append({Op::Parameter, {value.dtype, {}}, {}, slot}, {});
}

void Recorder::cut_if_full(Op next_op, const ValueType& next_type) {
  const int64_t fullness = std::max(pending_.graph.size() / kSoftNodes, pending_.bytes_uploaded / kSoftUploadBytes);
  if (fullness == 0 || UncutScope::is_open()) return;
  if (fullness >= kHardFactor) return cut_early(true);
  if (pending_.is_oversized || pending_.capture || is_in_step()) return;
  const std::span<const Node> nodes = pending_.graph.nodes();
  const auto repeats = [&](const Node& node) { return node.op == next_op && node.type == next_type; };
  const auto first_made = std::ranges::find_if(nodes, [](const Node& node) { return node.op != Op::Input; });
  const bool starts_over = next_op == Op::Input || first_made == nodes.end() ? repeats(nodes[0]) : repeats(*first_made);
  if (starts_over) cut_early(false);
}

void Recorder::cut_early(bool is_needed) {
  if (is_interrupted() || (pending_.is_oversized && !is_needed)) return;
  try {
    run_pending();
  } catch (const Interrupted&) {  // NOLINT(bugprone-empty-catch): the language raises it once the operator is whole.
  } catch (const OutOfMemoryError& error) {
    if (is_needed) throw_out_of_memory(error, false);
    // The error waits for a read or the end of the step.
    pending_.is_oversized = true;
  }
}

}  // namespace tenun
