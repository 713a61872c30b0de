#include <algorithm>
#include <random>

#include "frontend/onnx/link.h"
#include "frontend/onnx/parse.h"
#include "frontend/onnx/refusal.h"
#include "frontend/onnx/scope.h"
#include "platform/error.h"
#include "platform/file_bytes.h"
#include "platform/files.h"
#include "platform/interrupt.h"
#include "platform/thread_pool.h"
#include "record/traced_function.h"
#include "tenun/onnx.h"

namespace tenun::onnx {

struct DeviceArray::Content : ConcreteValue {};

namespace {

using Destination = TracedFunction::Destination;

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

void check_fit(const ValueInfo& input, ElementType type, const std::vector<int64_t>& shape) {
  const auto fits = [](const Dimension& declared, int64_t size) { return declared.size.value_or(size) == size; };
  if (type != input.type || (input.shape && !std::ranges::equal(*input.shape, shape, fits))) {
    throw mistake("the input {} was given tensor({}) of shape {}", describe(input),
                  element_name(static_cast<int>(type)), shape);
  }
}

/// `role` gives what an error calls the array.
HostArray checked_array(const Array& given, DType dtype, const auto& role) {
  HostArray array{{dtype, to_sizes(given.shape)}, given.bytes.data()};
  try {
    if (given.shape.size() <= kMaxRank && array.type.bytes() == std::ssize(given.bytes)) return array;
  } catch (const UsageError& error) {
    throw mistake("{}: {}", role(), error.what());
  }
  throw mistake("{} was given {} bytes for the shape {}", role(), given.bytes.size(), given.shape);
}

ElementType type_of(const HostArray& array) { return static_cast<ElementType>(element_of(array.type.dtype).number); }

Array to_array(const HostArray& array) {
  return {type_of(array), to_integers(array.type.shape), array.bytes(), array.owner};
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
    const std::string name = source.file ? to_utf8(*source.file) : "the model";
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

  template <typename Feeds>
  std::vector<ConcreteValue> run(const Feeds& feeds, const RunOptions& options, Destination destination) {
    std::vector<int64_t> fed;
    std::vector<ConcreteValue> arguments;
    std::vector<bool> is_open;
    for (const auto& [name, feed] : feeds) {
      const auto found = input_places_.find(name);
      if (found == input_places_.end()) {
        throw mistake("the model has no input {}. Its inputs are {}", in_quotes(name), describe(inputs));
      }
      fed.push_back(found->second);
      arguments.push_back(checked_feed(model.graph.inputs[found->second], feed));
      const std::optional<std::vector<Dimension>>& declared = model.graph.inputs[found->second].info.shape;
      const size_t rank = arguments.back().host.type.shape.size();
      for (size_t dim = 0; dim < rank; ++dim) is_open.push_back(!declared || !(*declared)[dim].size);
    }
    for (const ValueInfo& input : inputs) {
      if (!feeds.contains(input.name)) throw mistake("the input {} was not given", describe(input));
    }
    const std::vector<int64_t> wanted = find_outputs(options.outputs);

    std::vector<int64_t> variant = fed;
    variant.push_back(-1);
    variant.insert(variant.end(), wanted.begin(), wanted.end());
    const ThreadLimit limit(threads_);
    const CancellationScope cancellation(options.is_terminated);
    const auto body = [&](std::span<const Tensor> tensors) { return trace(fed, tensors, wanted, options); };
    try {
      return function_.call(std::move(variant), arguments, body, is_open, destination);
    } catch (const Interrupted&) {
      if (options.is_terminated && options.is_terminated()) throw Error("the run was terminated");
      throw;
    }
  }

  Model model;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> optional_inputs;
  std::vector<ValueInfo> outputs;

 private:
  static ConcreteValue checked_feed(const Declaration& input, const Array& feed) {
    check_fit(input.info, feed.type, feed.shape);
    return {checked_array(feed, input.element->dtype, [&] { return "the input " + describe(input.info); })};
  }

  static ConcreteValue checked_feed(const Declaration& input, const Feed& feed) {
    if (const Array* on_host = std::get_if<Array>(&feed)) return checked_feed(input, *on_host);
    const auto& on_device = std::get<DeviceArray>(feed);
    check_fit(input.info, on_device.type(), on_device.shape());
    return *on_device.content_;
  }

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
  std::vector<Array> results;
  for (const ConcreteValue& result : state_->run(feeds, options, Destination::Host))
    results.push_back(to_array(result.host));
  return results;
}

std::vector<DeviceArray> Session::run_on_device(const std::map<std::string, Feed>& feeds,
                                                const RunOptions& options) const {
  std::vector<DeviceArray> results;
  for (ConcreteValue& result : state_->run(feeds, options, Destination::Device))
    results.push_back(
        DeviceArray(std::make_shared<const DeviceArray::Content>(DeviceArray::Content{std::move(result)})));
  return results;
}

DeviceArray::DeviceArray(std::shared_ptr<const Content> content) : content_(std::move(content)) {}

DeviceArray::DeviceArray(const Array& array) {
  const Element* element = find_element(static_cast<int>(array.type));
  if (element == nullptr || &element_of(element->dtype) != element)
    throw mistake("a device array cannot be of {}", element_name(static_cast<int>(array.type)));
  const HostArray checked = checked_array(array, element->dtype, [] { return std::string("a device array"); });
  content_ = std::make_shared<const Content>(Content{upload(checked)});
}

ElementType DeviceArray::type() const { return type_of(content_->host); }
std::vector<int64_t> DeviceArray::shape() const { return to_integers(content_->host.type.shape); }

Array DeviceArray::download() const {
  ConcreteValue value = *content_;
  return to_array(value.on_host());
}

}  // namespace tenun::onnx
