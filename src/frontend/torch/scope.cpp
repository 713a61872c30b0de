#include "frontend/torch/scope.h"

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/engine.h>

#include <map>

#include "frontend/torch/backward_pass.h"

namespace tenun::bridge {
namespace {

constexpr size_t kRememberedLines = size_t{1} << 16;

/// Autograd numbers its nodes on each thread, and makes an operator's node just before it calls the kernel.
Origin describe_origin(std::string_view name) {
  thread_local std::map<uint64_t, std::string> forward_lines;
  Origin origin{std::string(name.substr(name.rfind(':') + 1)), program_line()};
  if (!traces_origins()) return origin;
  forward_lines.try_emplace(at::sequence_number::peek() - 1, origin.place);
  if (forward_lines.size() > kRememberedLines) forward_lines.erase(forward_lines.begin());
  if (const auto node = torch::autograd::get_current_node(); node && !at::GradMode::is_enabled()) {
    const auto forward = forward_lines.find(node->sequence_nr());
    if (forward == forward_lines.end() || node->thread_id() != at::RecordFunction::currentThreadId()) return origin;
    return {origin.operation + " in the backward pass of the call", forward->second};
  }
  return origin;
}

}  // namespace

OperatorScope::OperatorScope(std::string_view name) : origin_([name] { return describe_origin(name); }) {
  watch_backward_pass();
}

}  // namespace tenun::bridge
