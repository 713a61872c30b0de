#pragma once

/// What a compiled kernel and the double know of each other. It includes nothing, so that kernels compile quickly.
namespace metal_double {

/// The values of the attributes that a kernel's parameters can have.
struct Position {
  unsigned threadgroup_position_in_grid;
  unsigned thread_position_in_grid;
  unsigned thread_index_in_threadgroup;
  unsigned simdgroup_index_in_threadgroup;
  unsigned thread_index_in_simdgroup;
};

/// All but `fail` return once the other threads have made the same call, from the same line.
struct Host {
  void (*fail)(const char* rule);
  void (*barrier)(int line);
  unsigned (*shuffle_xor)(int line, unsigned bits, unsigned mask);
  /// Checks that a SIMD-group agrees on a matrix in memory, and gives the first of this thread's two elements of it.
  unsigned (*locate_matrix)(int line, unsigned long address, unsigned long stride);
  /// Each argument is this thread's two elements.
  void (*multiply)(int line, const float* left, const float* right, float* sums);
};

using Entry = void(const Host* host, void* const* buffers, const Position* position);

}  // namespace metal_double
