#pragma once

#include <functional>
#include <string>

/// Shows kernels in a front end's own profiler. While an annotator is set, graphs get plans of their own, which are for
/// exact sizes and wait for each kernel.
namespace tenun {

/// Calls `work`, and has the profiler show its time under this name.
using Annotator = void (*)(const std::string& name, const std::function<void()>& work);

/// Null ends it.
void set_annotator(Annotator annotator);
bool is_annotating();

/// Calls `work` through the annotator, if there is one.
void annotate(const std::string& name, const std::function<void()>& work);

/// The same text, in memory that lasts for ever. Equal texts have equal addresses.
const char* intern(const std::string& name);

}  // namespace tenun
