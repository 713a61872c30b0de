#include <set>

#include "emit/c_printer.h"
#include "emit/c_source.h"
#include "platform/dump.h"
#include "platform/error.h"

namespace tenun {
namespace {

using kernel::Instruction;
using kernel::Opcode;
using kernel::Space;

/// Even without fast math, Metal fuses a product and a sum unless it is told not to.
constexpr std::string_view kPrelude = R"(#include <metal_stdlib>
#pragma STDC FP_CONTRACT OFF
using namespace metal;
)";

/// Metal's own functions give their results through a reference, and the printer needs values. `{0}` is the type of
/// the factors.
constexpr std::string_view kMatrixFunctions = R"(static inline __attribute__((always_inline))
simdgroup_{0}8x8 load_matrix(const threadgroup {0}* first, ulong stride, bool is_transposed) {{
  simdgroup_{0}8x8 loaded;
  simdgroup_load(loaded, first, stride, ulong2(0, 0), is_transposed);
  return loaded;
}}
static inline __attribute__((always_inline))
simdgroup_float8x8 multiply_matrices(simdgroup_{0}8x8 left, simdgroup_{0}8x8 right, simdgroup_float8x8 sums) {{
  simdgroup_float8x8 result;
  simdgroup_multiply_accumulate(result, left, right, sums);
  return result;
}}
)";

class MetalDialect final : public Dialect {
 public:
  explicit MetalDialect(const kernel::Kernel& kernel)
      : Dialect({.exact = "",
                 .abs = "fabs",
                 .round = "rint",
                 .fma = "fma",
                 .divide_f32 = "",
                 .sqrt_f32 = "precise::sqrt",
                 .group = "group",
                 .thread = "member",
                 .barrier = "threadgroup_barrier(mem_flags::mem_threadgroup)",
                 .exchange = "simd_shuffle_xor",
                 .no_unrolling = "#pragma clang loop unroll(disable)"}),
        kernel_(kernel) {}

  std::string type(DType dtype, int lanes) const override {
    constexpr std::array<std::string_view, kDTypes.size() - 1> kNames = {
        "bool", "char", "short", "int", "long", "uchar", "ushort", "uint", "ulong", "half", "bfloat", "float"};
    if (dtype == DType::F64) throw DeviceError("a kernel needs f64, which Metal lacks");
    return text(lanes == 1 ? "{}" : "{}{}", kNames[static_cast<size_t>(dtype)], lanes);
  }

  std::string construct(DType dtype, int lanes, std::string_view from) const override {
    // C++ would read `(uint(int(x))) & y` as a cast to the type of a function.
    return text(lanes == 1 ? "static_cast<{}>({})" : "{}({})", type(dtype, lanes), from);
  }

  std::string reinterpret(DType to, std::string_view from) const override {
    return text("as_type<{}>({})", type(to, 1), from);
  }

  int widest_access(int /*array*/) const override { return 4; }

  std::string place(int array, int lanes, Offset offset) const override {
    const std::string address = text("(a{} + {} + {})", array, offset.variable, offset.constant);
    return lanes == 1 ? "*" + address : text("*reinterpret_cast<{}*>{}", element(array, lanes), address);
  }

  std::string convert_f16(DType to, std::string_view from) const override {
    if (to == DType::F16) return construct(DType::U32, 1, reinterpret(DType::U16, construct(DType::F16, 1, from)));
    return construct(DType::F32, 1, reinterpret(DType::F16, construct(DType::U16, 1, from)));
  }

  std::string fragment_type(const kernel::Type& fragment) const override {
    if (fragment.unit != simdgroup_mma(fragment.unit.left))
      throw InternalError("Metal has no matrices for {}", fragment.unit);
    return text("simdgroup_{}8x8", type(fragment.dtype, 1));
  }

  std::string on_fragments(const Instruction& instruction, std::span<const std::string> operands) const override {
    if (instruction.opcode == Opcode::Constant) return "make_filled_simdgroup_matrix<float, 8, 8>(0.0f)";
    if (instruction.opcode == Opcode::FragmentFma)
      return text("multiply_matrices({}, {}, {})", operands[0], operands[1], operands[2]);
    const std::string first = text("a{} + {}", instruction.immediate, operands[0]);
    const int64_t stride = kernel_.body[instruction.operands[1]].immediate;
    if (instruction.opcode == Opcode::StoreFragment)
      return text("simdgroup_store({}, {}, {})", operands[2], first, stride);
    // Arrays hold half types as their bits.
    return text("load_matrix(reinterpret_cast<const threadgroup {}*>({}), {}, {})", type(instruction.type.dtype, 1),
                first, stride, instruction.type.is_transposed());
  }

  /// The type of an array's elements, with their address space.
  std::string element(size_t array, int lanes) const {
    constexpr std::array kSpaces = {"const device", "device", "threadgroup"};
    const auto [space, dtype, elements] = kernel_.arrays[array];
    return text("{} {}", kSpaces[static_cast<size_t>(space)], type(stored_type(dtype), lanes));
  }

  std::string matrix_functions() const {
    std::set<DType> factors;
    for (const Instruction& instruction : kernel_.body) {
      if (instruction.opcode == Opcode::LoadFragment) factors.insert(instruction.type.dtype);
    }
    std::string functions;
    for (const DType factor : factors) functions += text(kMatrixFunctions, type(factor, 1));
    return functions;
  }

 private:
  const kernel::Kernel& kernel_;
};

}  // namespace

std::string metal_source(const kernel::Kernel& kernel, const std::string& name, const Target& target) {
  const MetalDialect dialect(kernel);
  std::string parameters;
  std::string locals = "  uint first_task_low = first_task.x;\n  uint first_task_high = first_task.y;\n";
  for (size_t array = 0; array < kernel.arrays.size(); ++array) {
    const auto [space, dtype, elements] = kernel.arrays[array];
    if (space == Space::Shared) {
      locals += text("  {} a{}[{}] __attribute__((aligned(16)));\n", dialect.element(array, 1), array, elements);
    } else {
      parameters += text("    {0}* a{1} [[buffer({1})]],\n", dialect.element(array, 1), array);
    }
  }
  parameters += text("    constant uint2& first_task [[buffer({})]],\n", argument_count(kernel));
  parameters += "    uint group [[threadgroup_position_in_grid]],\n";
  if (uses_subgroups(kernel)) {
    // Metal does not say which of a threadgroup's threads form a SIMD-group.
    parameters += "    uint subgroup [[simdgroup_index_in_threadgroup]],\n    uint lane [[thread_index_in_simdgroup]]";
    locals += text("  uint member = subgroup * {}u + lane;\n", target.subgroup_threads);
  } else {
    parameters += "    uint member [[thread_index_in_threadgroup]]";
  }
  // Without the attribute, the compiler may give each thread so many registers that the threadgroup does not fit.
  std::string source =
      text("{}{}[[max_total_threads_per_threadgroup({})]]\nkernel void {}(\n{}) {{\n{}{}}}\n", kPrelude,
           dialect.matrix_functions(), kernel.threads, name, parameters, locals, print_body(kernel, target, dialect));
  if (dumping()) dump(text("kernels/{}.metal", name), source);
  return source;
}

}  // namespace tenun
