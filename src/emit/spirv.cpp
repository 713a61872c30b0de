#include "emit/spirv.h"

#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>
#include <glslang/build_info.h>

#include "emit/c_source.h"
#include "platform/dump.h"
#include "platform/error.h"

namespace tenun {
namespace {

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

/// Numbers from the SPIR-V specification.
struct Control {
  uint32_t capability;
  uint32_t execution_mode;
};
constexpr Control kDenormPreserve{4464, 4459};
constexpr Control kSignedZeroInfNanPreserve{4466, 4461};
constexpr Control kRoundingModeRte{4467, 4462};
constexpr uint32_t kOpEntryPoint = 15;
constexpr uint32_t kOpExecutionMode = 16;
constexpr uint32_t kOpCapability = 17;
constexpr int kHeaderWords = 5;

/// GLSL cannot state one execution mode for several widths, so they are added to the finished module. The first word
/// of an instruction has its length in the upper half and its opcode in the lower.
void request(Words& module, Control control, const std::vector<int>& widths) {
  if (widths.empty()) return;
  auto place = module.insert(module.begin() + kHeaderWords, {2 << 16 | kOpCapability, control.capability});
  while ((*place & 0xffff) != kOpEntryPoint) place += *place >> 16;
  const uint32_t entry = place[2];
  place += *place >> 16;
  for (const uint32_t width : widths) {
    place = module.insert(place, {4 << 16 | kOpExecutionMode, entry, control.execution_mode, width});
  }
}

}  // namespace

std::string emit_spirv(const kernel::Kernel& kernel, const std::string& name, const Target& target,
                       const FloatControls& controls) {
  const std::string source = glsl_source(kernel, target, controls.quirks);
  if (dumping()) dump(text("kernels/{}.comp", name), source);
  Words module = compile_glsl(source);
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
              controls.quirks.hides_constants, controls.quirks.multiplies_by_fma);
}

}  // namespace tenun
