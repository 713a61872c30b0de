#include "execute/origin.h"

#include <atomic>

#include "execute/annotation.h"

namespace tenun {
namespace {

std::atomic<std::string (*)()> find_program_line = nullptr;
std::atomic<bool> tracing = false;
thread_local OriginScope* outermost = nullptr;

}  // namespace

std::string to_text(const Origin& origin) {
  const std::string operation = origin.operation.empty() ? "an operation" : origin.operation;
  return origin.place.empty() ? operation : operation + " at " + origin.place;
}

std::string program_line() {
  const auto find = find_program_line.load();
  return find == nullptr ? "" : find();
}

void set_program_line(std::string (*find)()) { find_program_line = find; }

bool traces_origins() { return tracing || is_annotating(); }
void trace_origins() { tracing = true; }

OriginScope::OriginScope(std::function<Origin()> describe) : describe_(std::move(describe)) {
  if (outermost != nullptr) return;
  if (traces_origins()) origin_ = std::make_shared<const Origin>(describe_());
  outermost = this;
}

OriginScope::~OriginScope() {
  if (outermost == this) outermost = nullptr;
}

std::shared_ptr<const Origin> OriginScope::known() { return outermost == nullptr ? nullptr : outermost->origin_; }

std::shared_ptr<const Origin> OriginScope::find() {
  if (outermost == nullptr) return std::make_shared<const Origin>(Origin{"", program_line()});
  if (!outermost->origin_) outermost->origin_ = std::make_shared<const Origin>(outermost->describe_());
  return outermost->origin_;
}

}  // namespace tenun
