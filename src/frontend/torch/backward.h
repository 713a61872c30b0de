#pragma once

namespace tenun::bridge {

/// Called with each operator. Keeps this thread's backward passes on this thread, and has the recorder marked at the
/// end of each outermost one.
void watch_backward_pass();

}  // namespace tenun::bridge
