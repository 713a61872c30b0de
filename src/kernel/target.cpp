#include "kernel/target.h"

#include "platform/text.h"

namespace tenun {

std::string to_text(const Target& target) {
  const auto& [vector_bytes, vector_registers, has_fma, has_pair_dot, threads, level2_bytes, element_fmas,
               group_threads, shared_bytes, subgroup_threads, has_f16_tiles, has_bf16_tiles, has_f64,
               has_64_bit_integers, has_narrow_types, max_iterations, max_arguments, max_buffer_bytes] = target;
  return text("vectors {}x{} fma {} pairs {} threads {} level2 {} balance {} group {} shared {} subgroup {} ",
              vector_registers, vector_bytes, has_fma, has_pair_dot, threads, level2_bytes, element_fmas, group_threads,
              shared_bytes, subgroup_threads) +
         text("tiles {},{} f64 {} i64 {} narrow {} iterations {} arguments {} buffer {}", has_f16_tiles, has_bf16_tiles,
              has_f64, has_64_bit_integers, has_narrow_types, max_iterations, max_arguments, max_buffer_bytes);
}

}  // namespace tenun
