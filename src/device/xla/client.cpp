#include "device/xla/client.h"

#include "platform/error.h"

namespace tenun::xla {
namespace {

Provider supplied = {};

}  // namespace

void set_provider(Provider provider) { supplied = provider; }

const Provider& provider() {
  if (supplied.open == nullptr) throw DeviceError("the xla device needs Python: pip install 'tenun[xla]'");
  return supplied;
}

}  // namespace tenun::xla
