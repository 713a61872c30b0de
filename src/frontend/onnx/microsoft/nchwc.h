#pragma once

#include "frontend/onnx/model.h"
#include "frontend/onnx/operators.h"

/// The operators that ONNX Runtime saves at its highest optimisation level. They keep an image's channels in blocks of
/// 8 or 16, as suits the processor, and the file does not say which.
namespace tenun::onnx::nchwc {

inline constexpr std::string_view kDomain = "com.microsoft.nchwc";
/// The attribute that `deduce_block_size` gives to each of their nodes.
inline constexpr std::string_view kBlockSize = "block_size";

Operators operators();

/// Throws Refusal if the graph has such nodes, unless just one block size fits them all.
/// Needs: its nodes in order.
void deduce_block_size(ModelGraph& graph);

}  // namespace tenun::onnx::nchwc
