#include "record/trace.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "graph/node_sizes.h"
#include "record/index_range.h"
#include "record/traced_value.h"

namespace tenun {
namespace {

/// A longer chain of operations is run before it grows on, which bounds the size of a plan.
constexpr int kMaxDepth = 8192;
/// What is worth computing once even where it is made from nothing, in vector instructions.
constexpr int kCostly = 20;
constexpr int64_t kMaxScanned = 4096;

Digest digest_of(const std::vector<int64_t>& words) { return digest(std::as_bytes(std::span(words))); }

void append(const Digest& part, std::vector<int64_t>& words) {
  words.insert(words.end(), {static_cast<int64_t>(part.low), static_cast<int64_t>(part.high)});
}

Digest digest_of(const HostArray& array) {
  std::vector<int64_t> words;
  append_words({Op::Input, array.type}, words);
  append(digest(array.bytes()), words);
  return digest_of(words);
}

}  // namespace

Trace::TracedValue::~TracedValue() {
  // Recursion would overflow the stack on a long chain.
  while (!operands.empty()) {
    const std::shared_ptr<TracedValue> last = std::move(operands.back());
    operands.pop_back();
    if (last.use_count() > 1) continue;
    for (std::shared_ptr<TracedValue>& operand : last->operands) operands.push_back(std::move(operand));
    last->operands.clear();
  }
}

bool Trace::TracedValue::only_moves() const {
  if (concrete || unmet) return false;
  const bool widens = operation.op == Op::Cast && size_of(type.dtype) > size_of(operands[0]->type.dtype);
  return operation.op == Op::View || widens || operands.empty();
}

void Trace::TracedValue::measure() {
  const int64_t elements = element_count(type.shape).present();
  const OpInfo& op = info(operation.op);
  substance = concrete || op.op_class == OpClass::Anchor || op.cost >= kCostly ? elements : 0;
  work = !concrete && op.op == Op::Contract ? element_count(index_extents(operation)).present() : 1;
  if (!concrete && op.op == Op::Sort) work = element_count(operands[0]->type.shape).present();
  work = std::max(work, elements);
  if (!concrete && op.op == Op::Loop) work = kMaxHostWork + 1;
  depth = 0;
  for (const std::shared_ptr<TracedValue>& operand : operands) {
    substance = std::max(substance, operand->substance);
    work = std::min(work + operand->work, kMaxHostWork + 1);
    depth = std::max(depth, operand->depth + (only_moves() ? 0 : 1));
  }
}

void Trace::TracedValue::become(std::shared_ptr<ConcreteValue> value) {
  concrete = std::move(value);
  operands.clear();
  measure();
}

Trace::Trace(Folded& folded, SymbolTable* symbols)
    : folded_(folded), symbols_(symbols != nullptr ? *symbols : no_symbols_) {}

Trace* Trace::current() { return dynamic_cast<Trace*>(&builder_for({})); }

void Trace::call_outside(const std::function<void()>& code) {
  const Activation recorder(nullptr);
  code();
}

std::shared_ptr<Trace::TracedValue> Trace::traced_of(const Tensor& tensor) {
  return std::static_pointer_cast<TracedValue>(tensor.value_);
}

Tensor Trace::leaf(std::shared_ptr<ConcreteValue> concrete, const std::optional<Digest>& identity) {
  auto traced = std::make_shared<TracedValue>(concrete->host.type);
  if (identity && (is_float(traced->type.dtype) || element_count(traced->type.shape) <= kMaxScanned))
    traced->range = index_range(traced->type, concrete->host.bytes());
  traced->identity = identity;
  traced->become(std::move(concrete));
  return Tensor(std::move(traced));
}

Tensor Trace::constant(HostArray array) {
  // Weights are told apart by number, so that none is read before it is needed.
  static std::atomic<int64_t> made = 0;
  return leaf(std::make_shared<ConcreteValue>(ConcreteValue{std::move(array)}),
              digest_of(std::vector<int64_t>{made++}));
}

Tensor Trace::argument(std::shared_ptr<ConcreteValue> concrete, Shape shape) {
  Tensor tensor = leaf(std::move(concrete), std::nullopt);
  tensor.value_->type.shape = std::move(shape);
  return tensor;
}

SymbolValues Trace::present_values() const {
  SymbolValues values(symbols_, {});
  for (const Size symbol : symbols_.symbols()) values.add(symbol.present());
  return values;
}

Tensor Trace::produced(ConcreteValue concrete) {
  SymbolValues values = present_values();
  concrete.refresh(values);
  return leaf(std::make_shared<ConcreteValue>(std::move(concrete)), std::nullopt);
}

Tensor Trace::for_each_call(std::function<uint64_t(SymbolValues&)> produce) {
  const auto as_elements = [produce = std::move(produce)](SymbolValues& values) {
    return std::vector{static_cast<int64_t>(produce(values))};
  };
  return produced({.host = {{DType::U64, {}}}, .produce = as_elements});
}

Tensor Trace::add_sizes(const Sizes& sizes) {
  if (!is_symbolic(sizes)) return GraphBuilder::add_sizes(sizes);
  const ValueType type{DType::I64, {sizes.size()}};
  const auto evaluate = [sizes](SymbolValues& values) {
    std::vector<int64_t> integers(sizes.size());
    std::ranges::transform(sizes, integers.begin(), std::ref(values));
    return integers;
  };
  return produced({.host = {type}, .sizes = sizes, .produce = evaluate});
}

bool Trace::is_known_constant(const Tensor& tensor) const { return traced_of(tensor)->identity.has_value(); }

Tensor Trace::add_data(ValueType type, std::span<const std::byte> bytes) {
  auto concrete = std::make_shared<ConcreteValue>(ConcreteValue{HostArray::copy_of(std::move(type), bytes)});
  return leaf(concrete, digest_of(concrete->host));
}

Tensor Trace::add_node(Node&& node, Operands operands) {
  TracedValues traced_operands;
  traced_operands.reserve(operands.size());
  for (const Tensor* operand : operands) traced_operands.push_back(traced_of(*operand));
  return add(std::move(node), std::move(traced_operands), nullptr);
}

Tensor Trace::add_requirement(const Tensor& subject, const Tensor& holds, std::exception_ptr failure) {
  if (!is_known_constant(holds)) {
    return add(identity_view(subject), {traced_of(subject), traced_of(holds)}, std::move(failure));
  }
  std::byte met{};
  read_data(holds, {&met, 1});
  if (met == std::byte{0}) std::rethrow_exception(failure);
  return subject;
}

Tensor Trace::add(Node node, TracedValues operands, std::exception_ptr failure) {
  if (std::ranges::any_of(operands, [](const auto& operand) { return operand->depth >= kMaxDepth; })) {
    materialize(operands, false);
  }
  auto traced = std::make_shared<TracedValue>(node.type);
  const auto has_identity = [](const std::shared_ptr<TracedValue>& operand) { return operand->identity.has_value(); };
  if (std::ranges::all_of(operands, has_identity) && !has_symbols(node)) {
    std::vector<int64_t> words;
    append_words(node, words);
    for (const std::shared_ptr<TracedValue>& operand : operands) append(*operand->identity, words);
    traced->identity = digest_of(words);
  }
  traced->operation = std::move(node);
  traced->operands = std::move(operands);
  traced->unmet = std::move(failure);
  traced->serial = ++recorded_;
  traced->measure();
  return Tensor(std::move(traced));
}

void Trace::read_data(const Tensor& tensor, std::span<std::byte> bytes) {
  const std::shared_ptr<TracedValue> traced = traced_of(tensor);
  if (!traced->concrete) materialize({traced}, true);
  specialize_on(traced->concrete);
  std::ranges::copy(traced->concrete->on_host().bytes(), bytes.begin());
}

void Trace::specialize_on(const std::shared_ptr<ConcreteValue>& concrete) {
  if (!concrete->sizes.empty()) {
    std::ignore = to_integers(concrete->sizes);
    return;
  }
  repeatable_ = repeatable_ && !concrete->varies && !concrete->produce;
  if (concrete->argument < 0 || std::ranges::count(specialized_, concrete) > 0) return;
  specialized_.push_back(concrete);
  // A large argument is data, which will not come again.
  repeatable_ = repeatable_ && element_count(concrete->host.type.shape) <= TracedValue::kMaxHostWork;
}

}  // namespace tenun
