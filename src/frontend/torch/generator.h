#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/ivalue.h>

#include "ops/random.h"

namespace tenun::bridge {

at::Generator make_generator();
const at::Generator& default_generator();

/// Takes the next `count` counters of a `Generator?` argument, where None stands for the default generator.
ops::RandomStream reserve_random(const c10::IValue& generator, int64_t count);

/// A CPU generator whose seed is the next draw of a `Generator?` argument.
at::Generator draw_host_generator(const c10::IValue& generator);

}  // namespace tenun::bridge
