#include "runtime.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <deque>

namespace tenun::metal {

struct OpaqueSelector {
  std::string name;
};

namespace {

struct ClassObject : Instance {};

struct Runtime {
  pid_t process = getpid();
  std::map<std::string, OpaqueSelector> selectors;
  std::map<std::string, std::map<std::string, Method, std::less<>>, std::less<>> methods;  ///< By class and selector.
  std::map<std::string, OpaqueObject> classes;
  std::deque<OpaqueObject> objects;
  std::map<std::string, int> live;
};

Runtime& runtime() {
  static auto* const instance = new Runtime;
  return *instance;
}

/// Pools are a stack for each thread. It is never destroyed, since objects are released until the process ends.
std::deque<std::vector<Reference>>& pools() {
  thread_local auto* const stack = new std::deque<std::vector<Reference>>;
  return *stack;
}

void report(const std::string& violation) {
  if (control().collects_violations) return control().violations.push_back(violation);
  std::fprintf(stderr, "Metal's double: %s\n", violation.c_str());
  std::abort();
}

void free_if_unused(Id object) {
  if (object->callers_references + object->own_references > 0) return;
  const std::unique_ptr<Instance> instance = std::move(object->instance);
  --runtime().live[std::string(object->class_name)];
  try {
    instance->check_dealloc();
  } catch (const Violation& violation) {
    report(violation.what());
  }
}

const Method* find_method(Id object, Selector selector) {
  const bool is_class = object->class_name.starts_with('+');
  for (const std::string_view class_name : {object->class_name, std::string_view(is_class ? "" : "NSObject")}) {
    const auto methods = runtime().methods.find(class_name);
    if (methods == runtime().methods.end()) continue;
    const auto method = methods->second.find(selector->name);
    if (method != methods->second.end() && method->second.since_macos <= control().macos) return &method->second;
  }
  return nullptr;
}

uint64_t send(Id self, Selector selector, std::va_list* arguments) {
  require(getpid() == runtime().process, "a forked child sends it");
  require(!pools().empty(), "the thread has no autorelease pool");
  // The real runtime answers zero, which would hide a failure.
  require(self != nullptr, "the receiver is nil");
  require(self->instance != nullptr, "the receiver has been deallocated");
  const Method* method = find_method(self, selector);
  if (method == nullptr) throw Violation(std::string(self->class_name) + " does not recognise it");
  return control().refusals.erase(selector->name) > 0 ? 0 : method->call(self, arguments);
}

void define_objects() {
  define(
      "NSObject", "retain", +[](Id self) {
        ++self->callers_references;
        return self;
      });
  define(
      "NSObject", "release", +[](Id self) {
        require(self->callers_references > 0, "the caller does not own the object");
        --self->callers_references;
        free_if_unused(self);
      });
  define(
      "NSObject", "respondsToSelector:", +[](Id self, Selector other) { return find_method(self, other) != nullptr; });
}

void define_all() {
  static std::once_flag defined;
  std::call_once(defined, [] {
    define_objects();
    define_foundation();
    define_devices();
    define_pipelines();
    define_commands();
  });
}

/// A process that has closed all its queues must have released all else too.
__attribute__((destructor)) void check_for_leaks() {
  const std::map<std::string, int> live = live_objects();
  if (getpid() != runtime().process || live.contains("MTLCommandQueue")) return;
  control().collects_violations = false;
  for (const auto& [class_name, count] : live) report(std::to_string(count) + " of " + class_name + " have leaked");
}

}  // namespace

Control& control() {
  static auto* const instance = new Control;
  return *instance;
}

std::recursive_mutex& global_lock() {
  static auto* const mutex = new std::recursive_mutex;
  return *mutex;
}

std::map<std::string, int> live_objects() {
  std::map<std::string, int> live = runtime().live;
  std::erase_if(live, [](const auto& entry) { return entry.second == 0; });
  return live;
}

std::map<std::string, std::string> method_types() {
  define_all();
  std::map<std::string, std::string> types;
  for (const auto& [class_name, methods] : runtime().methods) {
    for (const auto& [selector, method] : methods) types[selector] = method.types;
  }
  return types;
}

void add_method(std::string_view class_name, std::string_view selector, Method method) {
  runtime().methods[std::string(class_name)][std::string(selector)] = std::move(method);
}

Id make_object(std::string_view class_name, std::unique_ptr<Instance> instance) {
  ++runtime().live[std::string(class_name)];
  return &runtime().objects.emplace_back(OpaqueObject{class_name, std::move(instance), 1});
}

Reference hold(Id object) {
  ++object->own_references;
  return {object, [](Id held) {
            --held->own_references;
            free_if_unused(held);
          }};
}

Reference adopted(Id object) {
  --object->callers_references;
  return hold(object);
}

Id autoreleased(Id object) {
  pools().back().push_back(adopted(object));
  return object;
}

extern "C" {

Selector sel_registerName(const char* name) {
  const std::scoped_lock lock(global_lock());
  define_all();
  return &runtime().selectors.try_emplace(name, OpaqueSelector{name}).first->second;
}

Id objc_getClass(const char* name) {
  const std::scoped_lock lock(global_lock());
  const auto methods = runtime().methods.find(std::string("+") + name);
  if (methods == runtime().methods.end()) return nullptr;
  OpaqueObject& object = runtime().classes[name];
  if (!object.instance) object = {methods->first, std::make_unique<ClassObject>()};
  return &object;
}

/// Linux passes integers and structs to a variadic function as it does to any other.
uint64_t objc_msgSend(Id self, Selector selector, ...) {
  const std::scoped_lock lock(global_lock());
  ++control().calls[selector->name];
  std::va_list arguments;
  va_start(arguments, selector);
  uint64_t result = 0;
  try {
    result = send(self, selector, &arguments);
  } catch (const Violation& violation) {
    report(selector->name + " " + violation.what());
  }
  va_end(arguments);
  return result;
}

void* objc_autoreleasePoolPush() { return &pools().emplace_back(); }

void objc_autoreleasePoolPop(void* token) {
  const std::scoped_lock lock(global_lock());
  if (pools().empty() || token != &pools().back()) return report("a pool ends that is not the thread's innermost");
  pools().pop_back();
}
}

}  // namespace tenun::metal
