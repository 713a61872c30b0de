#include "emit/c_opencl_matrices.h"
#include "emit/c_printer.h"
#include "emit/c_source.h"
#include "platform/dump.h"
#include "platform/text.h"

namespace tenun {
namespace {

using kernel::Space;

/// OpenCL has these conversions without any extension, but only on the way to and from memory.
constexpr std::string_view kHalves = R"(float from_half(uint bits) {
  ushort narrow = bits;
  return vload_half(0, (const half*)&narrow);
}
uint to_half(float value) {
  ushort narrow;
  vstore_half_rte(value, 0, (half*)&narrow);
  return narrow;
}
)";

class OpenClDialect final : public Dialect {
 public:
  // Where the hardware cannot fuse, `fma` is emulated at length, and `mad` is its own multiply-add.
  OpenClDialect(const kernel::Kernel& kernel, const Target& target)
      : Dialect({.exact = "",
                 .abs = "fabs",
                 .round = "rint",
                 .fma = target.has_fma ? "fma" : "mad",
                 .divide_f32 = "",
                 .sqrt_f32 = "sqrt",
                 .group = "get_group_id(0)",
                 .thread = "get_local_id(0)",
                 .barrier = "barrier(CLK_LOCAL_MEM_FENCE)",
                 .exchange = "intel_sub_group_shuffle_xor",
                 .no_unrolling = "#pragma unroll 1"}),
        kernel_(kernel) {}

  std::string type(DType dtype, int lanes) const override {
    constexpr std::array<std::string_view, kDTypes.size()> kNames = {
        "bool", "char", "short", "int", "long", "uchar", "ushort", "uint", "ulong", "", "", "float", "double"};
    return text(lanes == 1 ? "{}" : "{}{}", kNames[static_cast<size_t>(dtype)], lanes);
  }

  std::string construct(DType dtype, int lanes, std::string_view from) const override {
    return text("({})({})", type(dtype, lanes), from);
  }

  std::string reinterpret(DType to, std::string_view from) const override {
    return text("as_{}({})", type(to, 1), from);
  }

  int widest_access(int /*array*/) const override { return 4; }

  std::string place(int array, int lanes, Offset offset) const override {
    return text("*({}*)(a{} + {} + {})", element(array, lanes), array, offset.variable, offset.constant);
  }

  std::string convert_f16(DType to, std::string_view from) const override {
    return text("{}({})", to == DType::F16 ? "to_half" : "from_half", from);
  }

  std::string fragment_type(const kernel::Type& type) const override { return opencl_c::matrix_type(type); }

  std::string on_fragments(const kernel::Instruction& instruction,
                           std::span<const std::string> operands) const override {
    return opencl_c::matrix_operation(instruction, operands);
  }

  /// The type of an array's elements, with their address space.
  std::string element(size_t array, int lanes) const {
    constexpr std::array kSpaces = {"__global const", "__global", "__local"};
    const auto [space, dtype, elements] = kernel_.arrays[array];
    return text("{} {}", kSpaces[static_cast<size_t>(space)], type(stored_type(dtype), lanes));
  }

 private:
  const kernel::Kernel& kernel_;
};

}  // namespace

std::string opencl_source(const kernel::Kernel& kernel, const std::string& name, const Target& target) {
  const OpenClDialect dialect(kernel, target);
  std::string parameters;
  std::string arrays;
  for (size_t array = 0; array < kernel.arrays.size(); ++array) {
    const auto [space, dtype, elements] = kernel.arrays[array];
    if (space == Space::Shared) {
      arrays += text("  {} a{}[{}] __attribute__((aligned(32)));\n", dialect.element(array, 1), array, elements);
      continue;
    }
    parameters += text("    __global uchar* restrict base{0}, uint low{0}, uint high{0},\n", array);
    const std::string offset = text(target.has_64_bit_integers ? "((ulong)high{0} << 32 | low{0})" : "low{0}", array);
    arrays += text("  {0}* a{1} = ({0}*)(base{1} + {2});\n", dialect.element(array, 1), array, offset);
  }
  std::string source = "#pragma OPENCL FP_CONTRACT OFF\n";
  if (uses(kernel, DType::F64)) source += "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n";
  if (converts_f16(kernel)) source += kHalves;
  // The target's subgroups are the smallest that the driver has. An Exchange is the same in larger ones, so the driver
  // may choose for a kernel without fragments.
  if (const std::string functions = opencl_c::matrix_declarations(kernel); !functions.empty())
    source += text("{}__attribute__((intel_reqd_sub_group_size({})))\n", functions, target.subgroup_threads);
  source += text("__kernel __attribute__((reqd_work_group_size({}, 1, 1)))\n", kernel.threads);
  source += text("void {}(\n{}    uint first_task_low, uint first_task_high) {{\n{}{}}}\n", name, parameters, arrays,
                 print_body(kernel, target, dialect));
  if (dumping()) dump(text("kernels/{}.cl", name), source);
  return source;
}

}  // namespace tenun
