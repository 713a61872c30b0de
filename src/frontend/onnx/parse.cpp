#include "frontend/onnx/parse.h"

#include <algorithm>

#include "frontend/onnx/weights.h"
#include "platform/error.h"

// The numbers of the fields are those of onnx.proto.
namespace tenun::onnx {
namespace {

/// Nodes, attributes, tensors and declarations. Two bytes of a file can stand for one, which takes hundreds here.
constexpr int64_t kMaxParts = int64_t{1} << 21;

using Kind = Attribute::Kind;

std::string read_domain(Message& message) {
  std::string domain = read_text(message);
  return domain == "ai.onnx" ? "" : domain;
}

/// Sets `opset` if the import is of the standard domain.
void read_import(Message message, int64_t& opset) {
  std::string domain;
  int64_t version = 0;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case delimited(1): domain = read_domain(message); break;
      case varint(2): version = message.get_int64(); break;
      default: message.skip();
    }
  }
  if (domain.empty()) opset = version;
}

std::vector<Dimension> read_shape(Message message) {
  std::vector<Dimension> shape;
  while (message.next(1, protozero::pbf_wire_type::length_delimited)) {
    if (shape.size() == kMaxRank) throw UsageError("a shape has more than {} dimensions", kMaxRank);
    Dimension& dimension = shape.emplace_back();
    for (Message field = message.get_message(); field.next();) {
      switch (field.tag_and_type()) {
        case varint(1): dimension.size = field.get_int64(); break;
        case delimited(2): dimension.name = read_text(field); break;
        default: field.skip();
      }
    }
    if (dimension.size.value_or(0) < 0) dimension.size.reset();
  }
  return shape;
}

void read_tensor_type(Message message, Declaration& declared) {
  int64_t number = 0;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint(1): number = message.get_int64(); break;
      case delimited(2): declared.info.shape = read_shape(message.get_message()); break;
      default: message.skip();
    }
  }
  if (number != 0) declared.info.type_name = text("tensor({})", element_name(number));
  declared.element = find_element(number);
  if (declared.element) declared.info.type = static_cast<ElementType>(element_of(declared.element->dtype).number);
}

void read_type(Message message, Declaration& declared) {
  while (message.next()) {
    const uint32_t field = message.tag_and_type();
    if (field == delimited(1)) {
      read_tensor_type(message.get_message(), declared);
      continue;
    }
    if (field == delimited(4)) declared.info.type_name = "sequence";
    if (field == delimited(5)) declared.info.type_name = "map";
    if (field == delimited(8)) declared.info.type_name = "sparse tensor";
    if (field == delimited(9)) declared.info.type_name = "optional";
    message.skip();
  }
}

class Parser {
 public:
  Parser(const Source& source, Model& model) : model_(model), weights_(source, model) {}

  void read_model(Message message) {
    Metadata& metadata = model_.metadata;
    bool has_graph = false;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(2): metadata.producer_name = read_text(message); break;
        case delimited(4): metadata.domain = read_text(message); break;
        case varint(5): metadata.version = message.get_int64(); break;
        case delimited(6): metadata.description = read_text(message); break;
        case delimited(7):
          read_graph(part(message), model_.graph, 0);
          has_graph = true;
          break;
        case delimited(8): read_import(message.get_message(), model_.opset); break;
        case delimited(14): metadata.custom.insert(read_entry(part(message))); break;
        case delimited(25): read_function(part(message), model_.functions.emplace_back()); break;
        default: message.skip();
      }
    }
    if (!has_graph) throw UsageError("it is no ONNX model, or is truncated: it has no graph");
  }

 private:
  Message part(Message& message) {
    count_part();
    return message.get_message();
  }

  void count_part() {
    if (++parts_ > kMaxParts) throw UsageError("it has more than {} nodes, attributes and tensors", kMaxParts);
  }

  void read_graph(Message message, ModelGraph& graph, int nesting) {
    if (nesting > kMaxNesting) throw UsageError("its graphs are nested more than {} deep", kMaxNesting);
    while (message.next()) {
      const uint32_t field = message.tag_and_type();
      if (nesting == 0 && (field == delimited(2) || field == delimited(10))) {
        (field == delimited(2) ? model_.metadata.graph_name : model_.metadata.graph_description) = read_text(message);
        continue;
      }
      switch (field) {
        case delimited(1): read_node(part(message), graph.nodes.emplace_back(), nesting); break;
        case delimited(5): graph.initializers.push_back(weights_.read(part(message))); break;
        case delimited(11): graph.inputs.push_back(read_declaration(part(message))); break;
        case delimited(12): graph.outputs.push_back(read_declaration(part(message))); break;
        case delimited(15): model_.unsupported.insert("sparse tensors"); [[fallthrough]];
        default: message.skip();
      }
    }
  }

  static Declaration read_declaration(Message message) {
    Declaration declared;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(1): declared.info.name = read_text(message); break;
        case delimited(2): read_type(message.get_message(), declared); break;
        default: message.skip();
      }
    }
    return declared;
  }

  void read_node(Message message, ModelNode& node, int nesting) {
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(1): node.inputs.push_back(read_text(message)); break;
        case delimited(2): node.outputs.push_back(read_text(message)); break;
        case delimited(3): node.name = read_text(message); break;
        case delimited(4): node.type = read_text(message); break;
        case delimited(5): node.attributes.push_back(read_attribute(part(message), nesting)); break;
        case delimited(7): node.domain = read_domain(message); break;
        case delimited(8): node.overload = read_text(message); break;
        default: message.skip();
      }
    }
  }

  Attribute read_attribute(Message message, int nesting) {
    Attribute attribute;
    int64_t declared = 0;
    while (message.next()) {
      // The fields of the values are numbered one above their kinds.
      const uint32_t tag = message.tag();
      if (tag >= 2 && tag <= 9) attribute.kind = static_cast<Kind>(tag - 1);
      switch (message.tag_and_type()) {
        case delimited(1): attribute.name = read_text(message); break;
        case fixed32(2):
        case fixed32(7): attribute.floats.push_back(message.get_float()); break;
        case delimited(7): std::ranges::copy(message.get_packed_float(), std::back_inserter(attribute.floats)); break;
        case varint(3):
        case varint(8):
        case delimited(8): read_integers(message, attribute.integers); break;
        case delimited(4):
        case delimited(9): attribute.strings.push_back(read_text(message)); break;
        case delimited(5): attribute.tensor = weights_.read(part(message)).second; break;
        case delimited(6):
          attribute.graph = std::make_unique<ModelGraph>();
          read_graph(part(message), *attribute.graph, nesting + 1);
          break;
        case varint(20): declared = message.get_int64(); break;
        case delimited(21): attribute.reference = read_text(message); break;
        default: message.skip();
      }
    }
    if (declared != 0) attribute.kind = declared > 0 && declared <= 8 ? static_cast<Kind>(declared) : Kind::Other;
    // Some writers leave out a value that is zero or empty.
    if (attribute.kind == Kind::Float) attribute.floats.resize(1);
    if (attribute.kind == Kind::Integer) attribute.integers.resize(1);
    if (attribute.kind == Kind::String) attribute.strings.resize(1);
    return attribute;
  }

  void read_function(Message message, Function& function) {
    while (message.next()) {
      count_part();
      switch (message.tag_and_type()) {
        case delimited(1): function.name = read_text(message); break;
        case delimited(4): function.body.inputs.emplace_back().info.name = read_text(message); break;
        case delimited(5): function.body.outputs.emplace_back().info.name = read_text(message); break;
        case delimited(6): function.attributes.emplace_back().name = read_text(message); break;
        case delimited(7): read_node(message.get_message(), function.body.nodes.emplace_back(), 1); break;
        case delimited(9): read_import(message.get_message(), function.opset); break;
        case delimited(10): function.domain = read_domain(message); break;
        case delimited(11): function.attributes.push_back(read_attribute(message.get_message(), 1)); break;
        case delimited(13): function.overload = read_text(message); break;
        default: message.skip();
      }
    }
  }

  Model& model_;
  WeightReader weights_;
  int64_t parts_ = 0;
};

}  // namespace

Model parse(const Source& source) {
  Model model;
  try {
    Parser(source, model).read_model(Message(reinterpret_cast<const char*>(source.bytes.data()), source.bytes.size()));
  } catch (const protozero::end_of_buffer_exception&) {
    throw UsageError("it is truncated, or is no ONNX model: a field reaches past its end");
  } catch (const protozero::exception& error) {
    throw UsageError("it is malformed, or is no ONNX model ({})", error.what());
  }
  return model;
}

}  // namespace tenun::onnx
