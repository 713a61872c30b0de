#pragma once

#include <cstdint>

/// Numbers from the SPIR-V specification. Systems' headers lack the newer ones.
namespace tenun::spirv {

inline constexpr int kHeaderWords = 5;
inline constexpr int kBoundWord = 3;  ///< Exceeds every id.

inline constexpr uint32_t kOpEntryPoint = 15;
inline constexpr uint32_t kOpExecutionMode = 16;
inline constexpr uint32_t kOpCapability = 17;
inline constexpr uint32_t kOpTypeFloat = 22;
inline constexpr uint32_t kOpCompositeConstruct = 80;
inline constexpr uint32_t kOpTypeCooperativeMatrix = 4456;
inline constexpr uint32_t kOpCooperativeMatrixLoad = 4457;
inline constexpr uint32_t kOpCooperativeMatrixStore = 4458;
inline constexpr uint32_t kOpCooperativeMatrixMulAdd = 4459;

inline constexpr uint32_t kCapabilityFloat16 = 9;
inline constexpr uint32_t kCapabilityBFloat16Type = 5116;
inline constexpr uint32_t kCapabilityBFloat16CooperativeMatrix = 5118;
inline constexpr uint32_t kCapabilityCooperativeMatrix = 6022;

struct FloatControl {
  uint32_t capability;
  uint32_t execution_mode;
};
inline constexpr FloatControl kDenormPreserve{4464, 4459};
inline constexpr FloatControl kSignedZeroInfNanPreserve{4466, 4461};
inline constexpr FloatControl kRoundingModeRte{4467, 4462};

inline constexpr uint32_t kEncodingBFloat16 = 0;

inline constexpr uint32_t kScopeWorkgroup = 2;
inline constexpr uint32_t kScopeSubgroup = 3;

inline constexpr uint32_t kMakePointerAvailable = 0x8;
inline constexpr uint32_t kMakePointerVisible = 0x10;
inline constexpr uint32_t kNonPrivatePointer = 0x20;

inline constexpr uint32_t kMatrixA = 0;
inline constexpr uint32_t kMatrixB = 1;
inline constexpr uint32_t kAccumulator = 2;
inline constexpr uint32_t kRowMajor = 0;
inline constexpr uint32_t kColumnMajor = 1;

}  // namespace tenun::spirv
