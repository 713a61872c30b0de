#include <algorithm>
#include <set>

#include "emit/c_glsl_matrices.h"
#include "emit/c_glsl_rounding.h"
#include "emit/c_printer.h"
#include "emit/c_source.h"
#include "graph/shape.h"
#include "platform/text.h"

namespace tenun {
namespace {

using kernel::Opcode;
using kernel::Space;

/// An argument is a device address, which each access casts to a reference to what it moves. A Shared array has one
/// type only, so its elements are the widest vectors that suit all its accesses.
class GlslDialect final : public Dialect {
 public:
  // Vulkan may fuse `fma` or not, which is all that a target without `has_fma` asks.
  GlslDialect(const kernel::Kernel& kernel, const Target& target, GlslQuirks quirks)
      : Dialect({.exact = quirks.omits_precise ? "" : "precise ",
                 .abs = "abs",
                 .round = "roundEven",
                 .fma = "fma",
                 .divide_f32 = "exact_divide",
                 .sqrt_f32 = "exact_sqrt",
                 .group = "gl_WorkGroupID.x",
                 // Vulkan does not say which of a work-group's threads form a subgroup.
                 .thread = uses_subgroups(kernel) ? "gl_SubgroupID * kSubgroup + gl_SubgroupInvocationID"
                                                  : "gl_LocalInvocationID.x",
                 .barrier = "barrier()",
                 .exchange = "subgroupShuffleXor",
                 .no_unrolling = "[[dont_unroll]]",
                 .hidden_zero = "zero"}),
        kernel_(kernel),
        has_wide_addresses_(target.has_64_bit_integers),
        hides_constants_(quirks.hides_constants),
        widest_(kernel.arrays.size(), 4) {
    for (const kernel::Instruction& access : kernel.body) {
      if (access.opcode != Opcode::Load && access.opcode != Opcode::Store) continue;
      const int lanes = piece_lanes(kernel, access, target);
      if (kernel.arrays[access.immediate].space == Space::Shared) {
        widest_[access.immediate] = std::min(widest_[access.immediate], lanes);
      } else {
        references_.emplace(stored_type(access.type.dtype), lanes);
      }
    }
  }

  std::string type(DType dtype, int lanes) const override {
    constexpr std::array<std::string_view, kDTypes.size()> kScalars = {
        "bool", "", "", "int", "int64_t", "uint8_t", "uint16_t", "uint", "uint64_t", "", "", "float", "double"};
    constexpr std::array<std::string_view, kDTypes.size()> kVectors = {"",  "",    "", "", "", "u8", "u16",
                                                                       "u", "u64", "", "", "", "d"};
    const auto row = static_cast<size_t>(dtype);
    return lanes == 1 ? std::string(kScalars[row]) : text("{}vec{}", kVectors[row], lanes);
  }

  std::string construct(DType dtype, int lanes, std::string_view from) const override {
    std::string made = text("{}({})", type(dtype, lanes), from);
    if (!hides_constants_ || !is_float(dtype) || lanes > 1) return made;
    return reinterpret(dtype, reinterpret(dtype == DType::F32 ? DType::U32 : DType::U64, made));
  }

  std::string reinterpret(DType to, std::string_view from) const override {
    const std::string_view veil = hides_constants_ ? " ^ zero" : "";
    switch (to) {
      case DType::F32: return text("uintBitsToFloat({}{})", from, veil);
      case DType::F64: return text("uint64BitsToDouble({}{})", from, veil);
      case DType::U32: return text("floatBitsToUint({})", from);
      default: return text("doubleBitsToUint64({})", from);
    }
  }

  int widest_access(int array) const override { return widest_[array]; }

  std::string place(int array, int lanes, Offset offset) const override {
    const auto [space, dtype, elements] = kernel_.arrays[array];
    if (space == Space::Shared || !has_wide_addresses_) {
      const std::string position = text("uint({}) / {}u + {}u", offset.variable, lanes, offset.constant / lanes);
      if (space == Space::Shared) return text("a{}[{}]", array, position);
      return text("{}(a{}).at[{}]", reference(stored_type(dtype), lanes), array, position);
    }
    // Drivers compute the place of an array's element in 32 bits, and then extend its sign. AMD's GPUs can instead add
    // an unsigned number of bytes as they load.
    return text("{}(a{} + uint64_t(({} + {}u) * {}u)).at[0]", reference(stored_type(dtype), lanes), array,
                offset.variable, offset.constant, size_of(dtype));
  }

  std::string convert_f16(DType to, std::string_view from) const override {
    return text(
        to == DType::F16 ? "uint(float16BitsToUint16(float16_t({})))" : "float(uint16BitsToFloat16(uint16_t({})))",
        from);
  }

  std::string fragment_type(const kernel::Type& type) const override { return glsl::matrix_type(type); }

  std::string on_fragments(const kernel::Instruction& instruction,
                           std::span<const std::string> operands) const override {
    return glsl::matrix_operation(kernel_, instruction, operands, *this);
  }

  std::string references() const {
    std::string lines;
    for (const auto& [dtype, lanes] : references_) {
      lines += text("layout(buffer_reference, std430, buffer_reference_align = {}) buffer {} {{ {} at[]; }};\n",
                    size_of(dtype) * lanes, reference(dtype, lanes), type(dtype, lanes));
    }
    return lines;
  }

 private:
  static std::string reference(DType dtype, int lanes) { return text("Of_{}x{}", dtype, lanes); }

  const kernel::Kernel& kernel_;
  bool has_wide_addresses_;
  bool hides_constants_;
  std::vector<int> widest_;
  std::set<std::pair<DType, int>> references_;
};

std::string extensions(const kernel::Kernel& kernel, const Target& target) {
  std::string lines;
  const auto require = [&](std::string_view name) { lines += text("#extension GL_EXT_{} : require\n", name); };
  require("buffer_reference");
  require("buffer_reference_uvec2");
  require("control_flow_attributes");
  if (uses(kernel, DType::U8)) require("shader_explicit_arithmetic_types_int8");
  if (converts_f16(kernel)) require("shader_explicit_arithmetic_types_float16");
  if (uses(kernel, DType::U16) || converts_f16(kernel)) require("shader_explicit_arithmetic_types_int16");
  if (target.has_64_bit_integers) require("shader_explicit_arithmetic_types_int64");
  return lines;
}

std::string subgroups(const kernel::Kernel& kernel, const Target& target) {
  if (!uses_subgroups(kernel)) return "";
  return text("#extension GL_KHR_shader_subgroup_shuffle : require\nconst uint kSubgroup = {}u;\n",
              target.subgroup_threads);
}

std::string_view functions(const kernel::Kernel& kernel) {
  const auto needs_rounding = [](const kernel::Instruction& instruction) {
    return (instruction.op == Op::Div || instruction.op == Op::Sqrt) && instruction.type.dtype == DType::F32;
  };
  return std::ranges::any_of(kernel.body, needs_rounding) ? kGlslRounding : "";
}

}  // namespace

std::string glsl_source(const kernel::Kernel& kernel, const Target& target, GlslQuirks quirks) {
  const GlslDialect dialect(kernel, target, quirks);
  const std::string_view address = target.has_64_bit_integers ? "uint64_t" : "uvec2";
  const std::string matrices = glsl::matrix_declarations(kernel, dialect);
  // Drivers put shared arrays one after the other, and fragments must be aligned.
  const int64_t alignment = matrices.empty() ? 1 : 16;
  std::string shared;
  std::string arguments;
  for (int array = 0; array < std::ssize(kernel.arrays); ++array) {
    const auto [space, dtype, elements] = kernel.arrays[array];
    const int lanes = dialect.widest_access(array);
    if (space == Space::Shared) {
      const int64_t length = ceil_div(round_up(elements * size_of(dtype), alignment), lanes * size_of(dtype));
      shared += text("shared {} a{}[{}];\n", dialect.type(stored_type(dtype), lanes), array, length);
    } else {
      arguments += text("  {0} a{1} = table.at[{1}];\n", address, array);
    }
  }
  return text(R"(#version 460
{}{}{}layout(local_size_x = {}) in;
layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer Table {{ {} at[]; }};
layout(push_constant) uniform Constants {{ Table table; uint first_task_low; uint first_task_high; uint zero; }};
{}{}{}void main() {{
{}{}}}
)",
              extensions(kernel, target), subgroups(kernel, target), matrices, kernel.threads, address,
              dialect.references(), shared, functions(kernel), arguments, print_body(kernel, target, dialect));
}

}  // namespace tenun
