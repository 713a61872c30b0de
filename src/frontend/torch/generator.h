#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/ivalue.h>

namespace tenun::bridge {

at::Generator make_generator();
const at::Generator& default_generator();

/// A stretch of the stream that a seed defines. Element `i` of it comes from the counter `first + i`.
struct Reservation {
  uint64_t seed;
  uint64_t first;
};

/// Takes the next `count` counters of a `Generator?` argument, where None stands for the default generator.
Reservation reserve_random(const c10::IValue& generator, int64_t count);

/// A CPU generator whose seed is the next draw of a `Generator?` argument.
at::Generator draw_host_generator(const c10::IValue& generator);

}  // namespace tenun::bridge
