#include "emit/spirv.h"

#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>
#include <glslang/build_info.h>

#include <map>
#include <set>
#include <span>

#include "emit/c_source.h"
#include "emit/spirv_numbers.h"
#include "platform/dump.h"
#include "platform/error.h"

namespace tenun {
namespace {

using namespace spirv;
using Words = std::vector<uint32_t>;

Words compile_glsl(const std::string& source) {
  static const bool ready = glslang::InitializeProcess();
  if (!ready) throw Error("cannot start glslang");
  const auto rules = static_cast<EShMessages>(EShMsgSpvRules | EShMsgVulkanRules);
  const char* characters = source.c_str();
  glslang::TShader shader(EShLangCompute);
  shader.setStrings(&characters, 1);
  shader.setEnvInput(glslang::EShSourceGlsl, EShLangCompute, glslang::EShClientVulkan, 100);
  shader.setEnvClient(glslang::EShClientVulkan, glslang::EShTargetVulkan_1_2);
  shader.setEnvTarget(glslang::EShTargetSpv, glslang::EShTargetSpv_1_5);
  if (!shader.parse(GetDefaultResources(), 460, false, rules)) throw InternalError("GLSL: {}", shader.getInfoLog());
  glslang::TProgram program;
  program.addShader(&shader);
  if (!program.link(rules)) throw InternalError("GLSL: {}", program.getInfoLog());
  Words module;
  glslang::GlslangToSpv(*program.getIntermediate(EShLangCompute), module);
  return module;
}

// An instruction's first word has its length in the upper half, and its opcode in the lower.
uint32_t first_word(uint32_t opcode, uint32_t length) { return length << 16 | opcode; }
uint32_t opcode_of(uint32_t word) { return word & 0xffff; }
uint32_t length_of(uint32_t word) { return word >> 16; }

/// GLSL cannot state one execution mode for several widths, so they are added to the finished module.
void request(Words& module, FloatControl control, const std::vector<int>& widths) {
  if (widths.empty()) return;
  auto place = module.insert(module.begin() + kHeaderWords, {first_word(kOpCapability, 2), control.capability});
  while (opcode_of(*place) != kOpEntryPoint) place += length_of(*place);
  const uint32_t entry = place[2];
  place += length_of(*place);
  for (const uint32_t width : widths) {
    place = module.insert(place, {first_word(kOpExecutionMode, 4), entry, control.execution_mode, width});
  }
}

/// Replaces the DType that stands for each matrix's component type, and declares that before its first use. A type
/// may be declared only once, so where glslang has done that later, the declaration moves.
Words with_component_types(const Words& module) {
  std::vector<std::span<const uint32_t>> instructions;
  std::map<Words, uint32_t> ids;  // Of float types, by their operands.
  for (size_t place = kHeaderWords; place < module.size(); place += length_of(module[place])) {
    const auto words = instructions.emplace_back(&module[place], length_of(module[place]));
    if (opcode_of(words[0]) == kOpTypeFloat) ids[{words.begin() + 2, words.end()}] = words[1];
  }
  Words result(module.begin(), module.begin() + kHeaderWords);
  std::set<uint32_t> declared;
  const auto declare_float = [&](const Words& operands) {
    if (!ids.contains(operands)) ids[operands] = result[kBoundWord]++;
    const uint32_t id = ids[operands];
    if (!declared.insert(id).second) return id;
    result.insert(result.end(), {first_word(kOpTypeFloat, 2 + operands.size()), id});
    result.insert(result.end(), operands.begin(), operands.end());
    return id;
  };
  for (const std::span<const uint32_t> instruction : instructions) {
    Words words(instruction.begin(), instruction.end());
    if (opcode_of(words[0]) == kOpTypeFloat) {
      declare_float({words.begin() + 2, words.end()});
      continue;
    }
    if (opcode_of(words[0]) == kOpTypeCooperativeMatrix) {
      const auto dtype = static_cast<DType>(words[2]);
      const auto width = static_cast<uint32_t>(8 * size_of(dtype));
      words[2] = declare_float(dtype == DType::BF16 ? Words{width, kEncodingBFloat16} : Words{width});
    }
    result.insert(result.end(), words.begin(), words.end());
  }
  return result;
}

}  // namespace

std::string emit_spirv(const kernel::Kernel& kernel, const std::string& name, const Target& target,
                       const FloatControls& controls) {
  const std::string source = glsl_source(kernel, target, controls.quirks);
  if (dumping()) dump(text("kernels/{}.comp", name), source);
  Words module = compile_glsl(source);
  if (uses_subgroups(kernel)) module = with_component_types(module);
  request(module, kSignedZeroInfNanPreserve, controls.special_values);
  request(module, kDenormPreserve, controls.subnormals);
  request(module, kRoundingModeRte, controls.nearest_rounding);
  std::string binary(reinterpret_cast<const char*>(module.data()), module.size() * sizeof(uint32_t));
  if (dumping()) dump(text("kernels/{}.spv", name), binary);
  return binary;
}

std::string spirv_fingerprint(const FloatControls& controls) {
  return text("glslang {}.{}.{} {} {} {} {} {} {}", GLSLANG_VERSION_MAJOR, GLSLANG_VERSION_MINOR, GLSLANG_VERSION_PATCH,
              c_source_fingerprint(), controls.special_values, controls.subnormals, controls.nearest_rounding,
              controls.quirks.hides_constants, controls.quirks.omits_precise);
}

}  // namespace tenun
