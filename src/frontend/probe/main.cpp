// tenun-probe DEVICE FILE
//
// Tests and times a device for the process that started it, as setup/probe.h describes.

#include <cstdlib>

#include "platform/process.h"
#include "setup/probe.h"

int main(int count, char** arguments) {
  const std::vector<std::filesystem::path> words = tenun::begin_helper_program(count, arguments);
  if (words.size() != 2) return EXIT_FAILURE;
  tenun::serve_probe(words[0].string(), words[1]);
  // A driver may hang as it takes itself apart.
  std::_Exit(EXIT_SUCCESS);
}
