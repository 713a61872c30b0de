#pragma once

namespace tenun::bridge {

/// To be called before each operator. In a backward pass, it tells the recorder where the pass ends and how to undo it,
/// and cuts the graph where a checkpoint begins to recompute.
void watch_backward_pass();

bool is_in_backward_pass();

/// Whether autograd is adding to a leaf's gradient on this thread.
bool is_accumulating_gradient();

}  // namespace tenun::bridge
