#pragma once

#include "frontend/onnx/model.h"
#include "frontend/onnx/parse.h"
#include "frontend/onnx/wire.h"
#include "platform/file_bytes.h"
#include "record/subgraph.h"

namespace tenun::onnx {

/// Reads the tensors of a model. Their elements stay where they lie, unless they have to be decoded.
class WeightReader {
 public:
  WeightReader(const Source& source, Model& model) : source_(source), model_(model) {}

  /// The tensor's name and value. One whose type is not handled has no value, and is noted in the model.
  std::pair<std::string, Value> read(Message message);

 private:
  struct Fields;

  HostArray stored_bytes(const Fields& fields, const Element& element);
  HostArray external_bytes(const std::map<std::string, std::string>& place);
  const std::shared_ptr<const FileBytes>& open(const std::string& location);

  const Source& source_;
  Model& model_;
  std::map<std::filesystem::path, std::shared_ptr<const FileBytes>> opened_;
  /// What may yet be decoded. Tensors can share a range of a file, and must not multiply it without bound.
  int64_t allowance_ = 0;
};

}  // namespace tenun::onnx
