#pragma once

#include "frontend/onnx/model.h"

namespace tenun::onnx {

/// The bytes of a model, which its weights go on referring to.
struct Source {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
  bool is_mapped = false;
  /// Where they came from, beside which external data is found.
  std::optional<std::filesystem::path> file = std::nullopt;
};

/// Throws UsageError unless the bytes are a model within the limits on size and nesting.
Model parse(const Source& source);

}  // namespace tenun::onnx
