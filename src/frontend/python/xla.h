#pragma once

namespace tenun {

/// Gives the core its way to the `xla` device. JAX is imported only once that is asked for.
void offer_xla();

}  // namespace tenun
