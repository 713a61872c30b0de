#pragma once

namespace tenun {

/// Lets Ctrl-C end long work on the main thread, as a KeyboardInterrupt. A handler of the program's own could use the
/// device, so it runs only once the work is done.
void watch_interrupts();

}  // namespace tenun
