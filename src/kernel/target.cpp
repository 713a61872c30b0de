#include "kernel/target.h"

#include "platform/text.h"

namespace tenun {

std::optional<MatmulInstruction> Target::matmul_instruction(DType left, DType right, DType accumulator) const {
  for (const MatmulInstruction& each : matmul_instructions) {
    const bool is_usable = is_gpu() ? subgroup_threads > 1 : each.m == 1 && each.n == lanes(accumulator);
    if (is_usable && each.left == left && each.right == right && each.accumulator == accumulator) return each;
  }
  return std::nullopt;
}

std::string to_text(const MatmulInstruction& instruction) {
  const auto& [left, right, accumulator, m, n, k] = instruction;
  return text("{}*{}+{} {}x{}x{}", left, right, accumulator, m, n, k);
}

std::string to_text(const Target& target) {
  const auto& [vector_bytes, vector_registers, has_fma, converts_f16, threads, level2_bytes, element_fmas,
               group_threads, shared_bytes, subgroup_threads, has_async_copies, matmul_instructions, has_f64,
               has_64_bit_integers, has_narrow_types, max_iterations, max_arguments, max_buffer_bytes] = target;
  std::string line = text("vectors {}x{} fma {} f16 {} threads {} level2 {} balance {} group {} shared {} subgroup {} ",
                          vector_registers, vector_bytes, has_fma, converts_f16, threads, level2_bytes, element_fmas,
                          group_threads, shared_bytes, subgroup_threads);
  if (has_async_copies) line += "async ";
  for (const MatmulInstruction& each : matmul_instructions) line += text("matmul {} ", each);
  return line + text("f64 {} i64 {} narrow {} iterations {} arguments {} buffer {}", has_f64, has_64_bit_integers,
                     has_narrow_types, max_iterations, max_arguments, max_buffer_bytes);
}

}  // namespace tenun
