#pragma once

#include <list>
#include <set>

#include "frontend/onnx/value.h"
#include "tenun/onnx.h"

/// A model as it was read from its file. The fields that `link` fills in say so.
namespace tenun::onnx {

inline constexpr int64_t kLatestOpset = 29;
inline constexpr int kMaxRank = 64;
/// Of graphs within graphs, and calls of functions, together.
inline constexpr int kMaxNesting = 64;

struct Function;
struct ModelGraph;
struct Operator;

struct Attribute {
  /// The numbers are ONNX's own.
  enum class Kind : uint8_t { Other, Float, Integer, String, Tensor, Graph, Floats, Integers, Strings };

  std::string name;
  Kind kind = Kind::Other;
  /// Inside a function, the attribute of the call that this one stands for.
  std::string reference;
  // A single number or string is a list of one.
  std::vector<int64_t> integers;
  std::vector<float> floats;
  std::vector<std::string> strings;
  Value tensor;
  std::unique_ptr<ModelGraph> graph;
};

struct ModelNode {
  std::string name;
  std::string domain;  ///< Empty for the standard one.
  std::string type;
  std::string overload;
  /// An empty name is one that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;  ///< Linking sorts them by name.

  // Linking finds one of these two, and the values of this node's graph that no later node reads.
  const Operator* known = nullptr;
  const Function* function = nullptr;
  std::vector<std::string_view> last_reads;
};

struct Declaration {
  ValueInfo info;
  const Element* element = nullptr;  ///< Null unless it is declared to be a tensor.
};

struct ModelGraph {
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
  std::vector<std::pair<std::string, Value>> initializers;
  std::vector<ModelNode> nodes;
  /// Linking finds an order in which each node comes after those that it reads.
  std::vector<const ModelNode*> order;
};

struct Function {
  std::string domain;
  std::string name;
  std::string overload;
  int64_t opset = 0;
  /// All that it takes. Those without a default have the kind Other.
  std::vector<Attribute> attributes;
  ModelGraph body;
};

struct Model {
  int64_t opset = 0;  ///< Of the standard domain.
  ModelGraph graph;
  std::list<Function> functions;
  Metadata metadata;
  std::vector<std::filesystem::path> external_files;
  /// What the model uses and Tenun lacks, such as "the type string".
  std::set<std::string> unsupported;
};

/// A name from a model, in quotes and cut to a length that suits a message.
inline std::string in_quotes(std::string_view name) {
  size_t length = std::min<size_t>(name.size(), 200);
  while (length < name.size() && (name[length] & 0xC0) == 0x80) ++length;
  return "'" + std::string(name.substr(0, length)) + (length < name.size() ? "...'" : "'");
}

/// "the Conv node 'stem'", by its name or else its first output.
inline std::string to_text(const ModelNode& node) {
  const std::string type = node.known != nullptr ? node.type : in_quotes(node.type);
  return "the " + type + " node " + in_quotes(node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name);
}

}  // namespace tenun::onnx
