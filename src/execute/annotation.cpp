#include "execute/annotation.h"

#include <atomic>
#include <mutex>
#include <set>

namespace tenun {
namespace {

std::atomic<Annotator> current = nullptr;

}  // namespace

void set_annotator(Annotator annotator) { current = annotator; }
bool is_annotating() { return current.load(std::memory_order_relaxed) != nullptr; }

void annotate(const std::string& name, const std::function<void()>& work) {
  const Annotator annotator = current;
  annotator == nullptr ? work() : annotator(name, work);
}

const char* intern(const std::string& name) {
  static auto* const names = new std::set<std::string>;  // Never destroyed, as threads may outlive the statics.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return names->insert(name).first->c_str();
}

}  // namespace tenun
