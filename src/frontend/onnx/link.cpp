#include "frontend/onnx/link.h"

#include <algorithm>
#include <queue>
#include <unordered_map>
#include <utility>

#include "frontend/onnx/microsoft/nchwc.h"
#include "frontend/onnx/operators.h"
#include "frontend/onnx/refusal.h"

namespace tenun::onnx {
namespace {

/// With each call of a function counted as that function's nodes.
constexpr int64_t kMaxNodes = int64_t{1} << 21;

using Names = std::set<std::string_view>;

/// Calls `visit` for each graph in the attributes of a node.
void for_each_subgraph(const ModelNode& node, const auto& visit) {
  for (const Attribute& attribute : node.attributes) {
    if (attribute.graph) visit(*attribute.graph);
  }
}

/// Finds the operators and functions, and all that is not supported.
class Resolver {
 public:
  explicit Resolver(Model& model) : model_(model) {
    for (Function& function : model.functions) {
      Entry entry{&function};
      for (const Attribute& attribute : function.attributes) entry.attributes.insert(attribute.name);
      if (!functions_.emplace(Key(function.domain, function.name, function.overload), std::move(entry)).second) {
        throw UsageError("the function {} is defined twice", in_quotes(function.name));
      }
    }
  }

  void run() {
    for (const auto* list : {&model_.graph.inputs, &model_.graph.outputs}) {
      for (const auto& [info, element] : *list) {
        if (element != nullptr || (list == &model_.graph.outputs && info.type_name.empty())) continue;
        model_.unsupported.insert(
            text("{} as an input or output", info.type_name.empty() ? "no type" : info.type_name));
      }
    }
    resolve(model_.graph, model_.opset, 0);
  }

 private:
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;

  struct Extent {
    int64_t nodes = 0;
    int nesting = 0;
  };

  struct Entry {
    Function* function;
    Names attributes = {};
    bool entered = false;
    std::optional<Extent> extent = std::nullopt;
  };

  static void check_nesting(int nesting) {
    if (nesting > kMaxNesting) throw UsageError("its graphs and calls are nested more than {} deep", kMaxNesting);
  }

  Extent resolve(ModelGraph& graph, int64_t opset, int nesting) {
    check_nesting(nesting);
    Extent whole{std::ssize(graph.nodes)};
    const auto include = [&](Extent part) {
      whole = {whole.nodes + part.nodes, std::max(whole.nesting, part.nesting + 1)};
      check_nesting(nesting + whole.nesting);
      if (whole.nodes > kMaxNodes) throw UsageError("its functions expand to more than {} nodes", kMaxNodes);
    };
    for (ModelNode& node : graph.nodes) {
      std::ranges::sort(node.attributes, {}, &Attribute::name);
      const auto twice = std::ranges::adjacent_find(node.attributes, {}, &Attribute::name);
      if (twice != node.attributes.end())
        throw UsageError("{} has the attribute {} twice", node, in_quotes(twice->name));
      if (const auto found = functions_.find({node.domain, node.type, node.overload}); found != functions_.end()) {
        include(resolve_call(node, found->second, nesting + 1));
      } else {
        resolve_operator(node, opset);
      }
      for_each_subgraph(node, [&](ModelGraph& inner) { include(resolve(inner, opset, nesting + 1)); });
    }
    return whole;
  }

  Extent resolve_call(ModelNode& node, Entry& entry, int nesting) {
    Function& function = *entry.function;
    node.function = &function;
    if (node.inputs.size() > function.body.inputs.size() || node.outputs.size() > function.body.outputs.size()) {
      throw UsageError("{} has more inputs or outputs than its function", node);
    }
    for (const Attribute& attribute : node.attributes) {
      if (!entry.attributes.contains(attribute.name)) refuse(node, attribute);
    }
    if (entry.extent) return *entry.extent;
    if (std::exchange(entry.entered, true)) {
      throw UsageError("it has a cycle: the function {} calls itself", in_quotes(function.name));
    }
    if (function.opset == 0) function.opset = model_.opset;
    std::ranges::sort(function.attributes, {}, &Attribute::name);
    return *(entry.extent = resolve(function.body, function.opset, nesting));
  }

  void resolve_operator(ModelNode& node, int64_t opset) {
    node.known = find_operator(node.domain, node.type);
    if (node.known == nullptr) {
      model_.unsupported.insert(
          text("the operator {}", in_quotes(node.domain.empty() ? node.type : node.domain + "." + node.type)));
      return;
    }
    if (opset < 1 && node.domain.empty())
      throw UsageError("it is truncated or malformed: it imports no opset for {}", node);
    if (opset > kLatestOpset) model_.unsupported.insert(text("opset {} (the latest known is {})", opset, kLatestOpset));
    if (std::ssize(node.inputs) > node.known->max_inputs) {
      throw UsageError("{} has {} inputs, but takes at most {}", node, node.inputs.size(), node.known->max_inputs);
    }
    for (const Attribute& attribute : node.attributes) {
      if (!node.known->takes(attribute.name)) refuse(node, attribute);
      const bool names_type = attribute.name == "to" || attribute.name.ends_with("type");
      if (names_type && attribute.kind == Attribute::Kind::Integer && attribute.integers[0] != 0 &&
          find_element(attribute.integers[0]) == nullptr) {
        model_.unsupported.insert(text("the type {}", element_name(attribute.integers[0])));
      }
    }
  }

  void refuse(const ModelNode& node, const Attribute& attribute) {
    model_.unsupported.insert(text("the attribute {} of {}", in_quotes(attribute.name), in_quotes(node.type)));
  }

  Model& model_;
  std::map<Key, Entry> functions_;
};

/// Puts the nodes of a graph in order, keeping that of the file where it can.
class Sorter {
 public:
  explicit Sorter(ModelGraph& graph) : graph_(graph), reads_(graph.nodes.size()) {}

  /// The names that the graph takes from those around it.
  Names run() && {
    for (const Declaration& input : graph_.inputs) define(input.info.name, kGiven);
    for (const auto& [name, value] : graph_.initializers) {
      // An input may have a default.
      const auto input = makers_.find(name);
      if (input != makers_.end() && input->second == kGiven) makers_.erase(input);
      define(name, kInitialized);
    }
    for (int number = 0; const ModelNode& node : graph_.nodes) {
      for (const std::string& output : node.outputs) define(output, number);
      Names& reads = reads_[number++];
      reads.insert(node.inputs.begin(), node.inputs.end());
      reads.erase("");
      for_each_subgraph(node, [&](ModelGraph& inner) { reads.merge(Sorter(inner).run()); });
    }
    sort();
    return find_last_reads();
  }

 private:
  static constexpr int kGiven = -1;
  static constexpr int kInitialized = -2;

  void define(std::string_view name, int maker) {
    if (!name.empty() && !makers_.emplace(name, maker).second) throw UsageError("{} is defined twice", in_quotes(name));
  }

  void sort() {
    const size_t count = graph_.nodes.size();
    std::vector<std::vector<int>> readers(count);
    std::vector<int> waiting(count);
    std::priority_queue<int, std::vector<int>, std::greater<>> ready;
    for (int number = 0; number < std::ssize(reads_); ++number) {
      for (const std::string_view name : reads_[number]) {
        const auto maker = makers_.find(name);
        if (maker == makers_.end() || maker->second < 0) continue;
        readers[maker->second].push_back(number);
        ++waiting[number];
      }
      if (waiting[number] == 0) ready.push(number);
    }
    while (!ready.empty()) {
      const int number = ready.top();
      ready.pop();
      graph_.order.push_back(&graph_.nodes[number]);
      for (const int reader : readers[number]) {
        if (--waiting[reader] == 0) ready.push(reader);
      }
    }
    if (graph_.order.size() == count) return;
    const auto stuck = std::ranges::find_if(waiting, [](int inputs) { return inputs > 0; }) - waiting.begin();
    throw UsageError("it has a cycle, in or before {}", graph_.nodes[stuck]);
  }

  Names find_last_reads() {
    Names later;
    for (const Declaration& output : graph_.outputs) later.insert(output.info.name);
    for (auto node = graph_.order.rbegin(); node != graph_.order.rend(); ++node) {
      const auto number = *node - graph_.nodes.data();
      for (const std::string_view name : reads_[number]) {
        if (later.insert(name).second && makers_.contains(name)) graph_.nodes[number].last_reads.push_back(name);
      }
    }
    std::erase_if(later, [&](std::string_view name) { return makers_.contains(name); });
    return later;
  }

  ModelGraph& graph_;
  std::unordered_map<std::string_view, int> makers_;
  std::vector<Names> reads_;  ///< By node, with those of its own graphs.
};

void sort_whole(ModelGraph& graph) {
  const Names undefined = Sorter(graph).run();
  if (!undefined.empty()) throw UsageError("{} is used but never defined", in_quotes(*undefined.begin()));
}

}  // namespace

void link(Model& model) {
  Resolver(model).run();
  std::string lacking;
  for (const std::string& feature : model.unsupported) lacking += (lacking.empty() ? "" : ", ") + feature;
  if (!lacking.empty()) throw Refusal("Tenun does not support {}", lacking);
  sort_whole(model.graph);
  for (Function& function : model.functions) sort_whole(function.body);
  nchwc::deduce_block_size(model.graph);
}

}  // namespace tenun::onnx
