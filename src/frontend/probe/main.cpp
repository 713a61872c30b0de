// tenun-probe DEVICE FILE
//
// Tests and times a device for the process that started it, as setup/probe.h describes.

#include <csignal>
#include <cstdlib>

#include "setup/probe.h"

int main(int count, char** arguments) {
  if (count != 3) return EXIT_FAILURE;
  // Ctrl-C is for the parent, which would take the end of this process for a crash.
  std::signal(SIGINT, SIG_IGN);
  tenun::serve_probe(arguments[1], arguments[2]);
  // A driver may hang as it takes itself apart.
  std::_Exit(EXIT_SUCCESS);
}
