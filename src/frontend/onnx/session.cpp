#include <algorithm>
#include <random>

#include "frontend/onnx/link.h"
#include "frontend/onnx/parse.h"
#include "frontend/onnx/refusal.h"
#include "frontend/onnx/scope.h"
#include "platform/error.h"
#include "platform/file_bytes.h"
#include "platform/interrupt.h"
#include "platform/thread_pool.h"
#include "record/traced_function.h"
#include "tenun/onnx.h"

namespace tenun::onnx {
namespace {

template <typename... Args>
std::invalid_argument mistake(std::string_view pattern, const Args&... arguments) {
  return std::invalid_argument(text(pattern, arguments...));
}

/// "'x' (tensor(float) of shape [batch,3])"
std::string describe(const ValueInfo& info) {
  std::string sizes;
  for (const auto& [size, name] : info.shape.value_or(std::vector<Dimension>())) {
    sizes += (sizes.empty() ? "" : ",") + (size ? std::to_string(*size) : name.empty() ? "?" : name);
  }
  return text("{} ({} of {})", in_quotes(info.name), info.type_name,
              info.shape ? "shape [" + sizes + "]" : "any shape");
}

std::string describe(const std::vector<ValueInfo>& all) {
  std::string list;
  for (const ValueInfo& info : all) list += (list.empty() ? "" : ", ") + describe(info);
  return list.empty() ? "none" : list;
}

HostArray checked_feed(const Declaration& input, const Array& feed) {
  const auto fits = [](const Dimension& declared, int64_t size) { return declared.size.value_or(size) == size; };
  const std::optional<std::vector<Dimension>>& shape = input.info.shape;
  if (feed.type != input.info.type || (shape && !std::ranges::equal(*shape, feed.shape, fits))) {
    throw mistake("the input {} was given tensor({}) of shape {}", describe(input.info),
                  element_name(static_cast<int>(feed.type)), feed.shape);
  }
  HostArray array{{input.element->dtype, to_sizes(feed.shape)}, feed.bytes.data()};
  try {
    if (feed.shape.size() <= kMaxRank && array.type.bytes() == std::ssize(feed.bytes)) return array;
  } catch (const UsageError& error) {
    throw mistake("the input {}: {}", describe(input.info), error.what());
  }
  throw mistake("the input {} was given {} bytes for the shape {}", describe(input.info), feed.bytes.size(),
                feed.shape);
}

const Tensor& checked_output(const Declaration& output, const Value& value) {
  if (!value.tensor) throw UsageError("the output {} is no tensor", in_quotes(output.info.name));
  if (output.element == nullptr ? value.narrow != nullptr : output.element != &value.element()) {
    throw UsageError("the output {} turns out to be of {}", describe(output.info),
                     element_name(value.element().number));
  }
  return value.tensor;
}

using Places = std::map<std::string_view, int64_t>;

Places places_of(const std::vector<Declaration>& declarations) {
  Places places;
  for (int64_t place = 0; const Declaration& declared : declarations) places.emplace(declared.info.name, place++);
  return places;
}

}  // namespace

class Session::State {
 public:
  State(const Source& source, const SessionOptions& options)
      : threads_(options.threads), random_{options.seed.value_or(std::random_device()()), 0} {
    if (threads_ < 0) throw mistake("the number of threads cannot be {}", threads_);
    const std::string name = source.file ? source.file->string() : "the model";
    try {
      model = parse(source);
      link(model);
    } catch (const Refusal& error) {
      throw Refusal("cannot load {}: {}", name, error.what());
    } catch (const UsageError& error) {
      throw UsageError("cannot load {}: {}", name, error.what());
    }
    std::set<std::string_view> initialized;
    for (const auto& [name, value] : model.graph.initializers) initialized.insert(name);
    for (const Declaration& input : model.graph.inputs) {
      (initialized.contains(input.info.name) ? optional_inputs : inputs).push_back(input.info);
    }
    for (const Declaration& output : model.graph.outputs) outputs.push_back(output.info);
    input_places_ = places_of(model.graph.inputs);
    output_places_ = places_of(model.graph.outputs);
  }

  std::vector<Array> run(const std::map<std::string, Array>& feeds, const RunOptions& options) {
    std::vector<int64_t> fed;
    std::vector<HostArray> arguments;
    std::vector<bool> is_open;
    for (const auto& [name, feed] : feeds) {
      const auto found = input_places_.find(name);
      if (found == input_places_.end()) {
        throw mistake("the model has no input {}. Its inputs are {}", in_quotes(name), describe(inputs));
      }
      fed.push_back(found->second);
      arguments.push_back(checked_feed(model.graph.inputs[found->second], feed));
      const std::optional<std::vector<Dimension>>& declared = model.graph.inputs[found->second].info.shape;
      for (size_t dim = 0; dim < feed.shape.size(); ++dim) is_open.push_back(!declared || !(*declared)[dim].size);
    }
    for (const ValueInfo& input : inputs) {
      if (!feeds.contains(input.name)) throw mistake("the input {} was not given", describe(input));
    }
    const std::vector<int64_t> wanted = find_outputs(options.outputs);

    std::vector<int64_t> variant = fed;
    variant.push_back(-1);
    variant.insert(variant.end(), wanted.begin(), wanted.end());
    const ThreadLimit limit(threads_);
    std::vector<Array> results;
    const auto body = [&](std::span<const Tensor> tensors) { return trace(fed, tensors, wanted, options); };
    for (const HostArray& result : function_.call(std::move(variant), arguments, body, is_open)) {
      const auto type = static_cast<ElementType>(element_of(result.type.dtype).number);
      results.push_back({type, to_integers(result.type.shape), result.bytes(), result.owner});
    }
    return results;
  }

  Model model;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> optional_inputs;
  std::vector<ValueInfo> outputs;

 private:
  std::vector<int64_t> find_outputs(const std::vector<std::string>& names) const {
    std::vector<int64_t> places;
    for (const std::string& name : names) {
      const auto found = output_places_.find(name);
      if (found == output_places_.end()) {
        throw mistake("the model has no output {}. Its outputs are {}", in_quotes(name), describe(outputs));
      }
      places.push_back(found->second);
    }
    while (names.empty() && places.size() < outputs.size()) places.push_back(std::ssize(places));
    return places;
  }

  std::vector<Tensor> trace(const std::vector<int64_t>& fed, std::span<const Tensor> tensors,
                            const std::vector<int64_t>& wanted, const RunOptions& options) {
    const ModelGraph& graph = model.graph;
    Values given(graph.inputs.size());
    for (size_t feed = 0; feed < fed.size(); ++feed)
      given[fed[feed]] = {tensors[feed], graph.inputs[fed[feed]].element};
    Run run{options.poll, random_, model.metadata.producer_name};
    std::vector<Tensor> results;
    results.reserve(wanted.size());
    try {
      const Values values = Scope(run, model.opset).evaluate(graph, std::move(given));
      for (const int64_t place : wanted) results.push_back(checked_output(graph.outputs[place], values[place]));
    } catch (const UsageError& error) {
      throw Refusal("{}", error.what());
    }
    return results;
  }

  int threads_;
  Places input_places_;
  Places output_places_;
  TracedFunction function_;
  /// Only a trace touches it, and those take turns.
  ops::RandomStream random_;
};

Session::Session(std::shared_ptr<State> state) : state_(std::move(state)) {}

Session::Session(const std::filesystem::path& file, const SessionOptions& options) {
  const auto content = std::make_shared<const FileBytes>(file);
  state_ = std::make_shared<State>(Source{content->bytes(), content, content->is_mapped(), file}, options);
}

Session Session::from_bytes(std::span<const std::byte> bytes, const SessionOptions& options) {
  const HostArray copy = HostArray::copy_of({DType::U8, {std::ssize(bytes)}}, bytes);
  return Session(std::make_shared<State>(Source{copy.bytes(), copy.owner}, options));
}

const std::vector<ValueInfo>& Session::inputs() const { return state_->inputs; }
const std::vector<ValueInfo>& Session::optional_inputs() const { return state_->optional_inputs; }
const std::vector<ValueInfo>& Session::outputs() const { return state_->outputs; }
const Metadata& Session::metadata() const { return state_->model.metadata; }
const std::vector<std::filesystem::path>& Session::external_files() const { return state_->model.external_files; }

std::vector<Array> Session::run(const std::map<std::string, Array>& feeds, const RunOptions& options) const {
  const CancellationScope cancellation(options.is_terminated);
  try {
    return state_->run(feeds, options);
  } catch (const Interrupted&) {
    if (options.is_terminated && options.is_terminated()) throw Error("the run was terminated");
    throw;
  }
}

}  // namespace tenun::onnx
