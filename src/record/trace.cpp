#include "record/trace.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "graph/node_sizes.h"
#include "record/index_range.h"
#include "record/loop_scope.h"
#include "record/trace_term.h"

namespace tenun {
namespace {

/// A longer chain of operations is run before it grows on, which bounds the size of a plan.
constexpr int kMaxDepth = 8192;
/// What is worth computing once even where it is made from nothing, in vector instructions.
constexpr int kCostly = 20;
constexpr int64_t kMaxScanned = 4096;

thread_local Trace* current_trace = nullptr;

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

Trace::Term::~Term() {
  // Recursion would overflow the stack on a long chain.
  while (!operands.empty()) {
    const std::shared_ptr<Term> last = std::move(operands.back());
    operands.pop_back();
    if (last.use_count() > 1) continue;
    for (std::shared_ptr<Term>& operand : last->operands) operands.push_back(std::move(operand));
    last->operands.clear();
  }
}

bool Trace::Term::only_moves() const {
  if (known || unmet) return false;
  const bool widens = operation.op == Op::Cast && size_of(type.dtype) > size_of(operands[0]->type.dtype);
  return operation.op == Op::View || widens || operands.empty();
}

void Trace::Term::measure() {
  const int64_t elements = element_count(type.shape).present();
  const OpInfo& op = info(operation.op);
  substance = known || op.op_class == OpClass::Anchor || op.cost >= kCostly ? elements : 0;
  work = !known && op.op == Op::Contract ? element_count(index_extents(operation)).present() : 1;
  work = std::max(work, elements);
  if (!known && op.op == Op::Loop) work = kMaxHostWork + 1;
  depth = 0;
  for (const std::shared_ptr<Term>& operand : operands) {
    substance = std::max(substance, operand->substance);
    work = std::min(work + operand->work, kMaxHostWork + 1);
    depth = std::max(depth, operand->depth + (only_moves() ? 0 : 1));
  }
}

void Trace::Term::become(std::shared_ptr<Known> value) {
  known = std::move(value);
  operands.clear();
  measure();
}

Trace::Trace(Folded& folded, SymbolTable* symbols)
    : folded_(folded),
      symbols_(symbols != nullptr ? *symbols : no_symbols_),
      outer_(std::exchange(current_trace, this)) {}
Trace::~Trace() { current_trace = outer_; }
Trace* Trace::current() { return current_trace; }

void Trace::call_outside(const std::function<void()>& code) {
  const struct Resumption {
    Trace* paused = std::exchange(current_trace, nullptr);
    ~Resumption() { current_trace = paused; }
  } resumption;
  code();
}

std::shared_ptr<Trace::Term> Trace::term_of(const Tensor& tensor) {
  return std::static_pointer_cast<Term>(tensor.value_);
}

Tensor Trace::leaf(std::shared_ptr<Known> known, const std::optional<Digest>& identity) {
  auto term = std::make_shared<Term>(known->host.type);
  if (identity && (is_float(term->type.dtype) || element_count(term->type.shape) <= kMaxScanned))
    term->range = index_range(term->type, known->host.bytes());
  term->identity = identity;
  term->become(std::move(known));
  return Tensor(std::move(term));
}

Tensor Trace::constant(HostArray array) {
  // Weights are told apart by number, so that none is read before it is needed.
  static std::atomic<int64_t> made = 0;
  return leaf(std::make_shared<Known>(Known{std::move(array)}), digest_of(std::vector<int64_t>{made++}));
}

Tensor Trace::argument(std::shared_ptr<Known> known, Shape shape) {
  Tensor tensor = leaf(std::move(known), std::nullopt);
  tensor.value_->type.shape = std::move(shape);
  return tensor;
}

SymbolValues Trace::present_values() const {
  SymbolValues values(symbols_, {});
  for (const Size symbol : symbols_.symbols()) values.add(symbol.present());
  return values;
}

Tensor Trace::produced(Known known) {
  SymbolValues values = present_values();
  known.refresh(values);
  return leaf(std::make_shared<Known>(std::move(known)), std::nullopt);
}

Tensor Trace::for_each_call(std::function<uint64_t(SymbolValues&)> produce) {
  const auto as_elements = [produce = std::move(produce)](SymbolValues& values) {
    return std::vector{static_cast<int64_t>(produce(values))};
  };
  return produced({.host = {{DType::U64, {}}}, .produce = as_elements});
}

Tensor Trace::upload_sizes(const Sizes& sizes) {
  const ValueType type{DType::I64, {sizes.size()}};
  if (!is_symbolic(sizes)) {
    const std::vector<int64_t> integers = to_integers(sizes);
    return upload(type, std::as_bytes(std::span(integers)));
  }
  const auto evaluate = [sizes](SymbolValues& values) {
    std::vector<int64_t> integers(sizes.size());
    std::ranges::transform(sizes, integers.begin(), std::ref(values));
    return integers;
  };
  return produced({.host = {type}, .sizes = sizes, .produce = evaluate});
}
bool Trace::is_constant(const Tensor& tensor) {
  return LoopScope::holding(std::array{&tensor}) == nullptr && term_of(tensor)->identity.has_value();
}

Tensor Trace::upload(ValueType type, std::span<const std::byte> bytes) {
  auto known = std::make_shared<Known>(Known{HostArray::copy_of(std::move(type), bytes)});
  return leaf(known, digest_of(known->host));
}

Tensor Trace::parameter(Scalar value) {
  return upload({value.dtype, {}}, std::as_bytes(std::span(&value.bits, 1)).first(size_of(value.dtype)));
}

Tensor Trace::record(Node node, std::span<const Tensor* const> operands) {
  Terms terms;
  terms.reserve(operands.size());
  for (const Tensor* operand : operands) terms.push_back(term_of(*operand));
  return add(std::move(node), std::move(terms), nullptr);
}

Tensor Trace::require(const Tensor& subject, const Tensor& holds, std::exception_ptr failure) {
  if (!is_constant(holds)) {
    return add({Op::View, subject.type(), {}, Placement{row_major_strides(subject.shape())}},
               {term_of(subject), term_of(holds)}, std::move(failure));
  }
  std::byte met{};
  read(holds, {&met, 1});
  if (met == std::byte{0}) std::rethrow_exception(failure);
  return subject;
}

Tensor Trace::add(Node node, Terms operands, std::exception_ptr failure) {
  if (std::ranges::any_of(operands, [](const auto& operand) { return operand->depth >= kMaxDepth; })) {
    settle(operands, false);
  }
  auto term = std::make_shared<Term>(node.type);
  const auto is_constant = [](const std::shared_ptr<Term>& operand) { return operand->identity.has_value(); };
  if (std::ranges::all_of(operands, is_constant) && !has_symbols(node)) {
    std::vector<int64_t> words;
    append_words(node, words);
    for (const std::shared_ptr<Term>& operand : operands) append(*operand->identity, words);
    term->identity = digest_of(words);
  }
  term->operation = std::move(node);
  term->operands = std::move(operands);
  term->unmet = std::move(failure);
  term->serial = ++recorded_;
  term->measure();
  return Tensor(std::move(term));
}

void Trace::read(const Tensor& tensor, std::span<std::byte> bytes) {
  const std::shared_ptr<Term> term = term_of(tensor);
  if (!term->known) settle({term}, true);
  consult(term->known);
  std::ranges::copy(term->known->on_host().bytes(), bytes.begin());
}

void Trace::consult(const std::shared_ptr<Known>& known) {
  if (!known->sizes.empty()) {
    std::ignore = to_integers(known->sizes);
    return;
  }
  repeatable_ = repeatable_ && !known->varies && !known->produce;
  if (known->argument < 0 || std::ranges::count(consulted_, known) > 0) return;
  consulted_.push_back(known);
  // A large argument is data, which will not come again.
  repeatable_ = repeatable_ && element_count(known->host.type.shape) <= Term::kMaxHostWork;
}

}  // namespace tenun
