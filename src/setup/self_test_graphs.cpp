#include "setup/self_test_graphs.h"

#include <array>

namespace tenun {
namespace {

constexpr bool kQuick = true;
constexpr bool kFull = false;
/// OpenCL and Vulkan allow a division or a square root to be off by about 3 units in the last place.
constexpr double kFewRoundings = 0x1p-21;

// Sizes are mostly no multiples of a tile or a work-group, so that each kernel meets its edges.
// clang-format off
constexpr auto kGraphs = std::to_array<SelfTestGraph>({
    {"elementwise arithmetic", kQuick, Sample::Whole, 0, R"(
      %a = input f32[37,52]
      %b = input f32[37,52]
      %sum = add f32[37,52] %a %b
      %difference = sub f32[37,52] %a %b
      %product = mul f32[37,52] %sum %difference
      %less = lt bool[37,52] %a %b
      %y = select f32[37,52] %less %product %sum
      return %y)"},
    {"products that are rounded before they are added", kQuick, Sample::Fractions, 0, R"(
      %a = input f32[301]
      %b = input f32[301]
      %product = mul f32[301] %a %b
      %y = sub f32[301] %product %a
      return %y)"},
    {"division", kQuick, Sample::Fractions, kFewRoundings, R"(
      %a = input f32[1001]
      %b = input f32[1001]
      %y = div f32[1001] %a %b
      return %y)"},
    {"square root", kQuick, Sample::Fractions, kFewRoundings, R"(
      %x = input f32[1001]
      %y = sqrt f32[1001] %x
      return %y)"},
    {"exp, log, tanh and erf", kQuick, Sample::Fractions, 2 * kFewRoundings, R"(
      %x = input f32[501]
      %exp = exp f32[501] %x
      %log = log f32[501] %x
      %tanh = tanh f32[501] %x
      %erf = erf f32[501] %x
      return %exp %log %tanh %erf)"},
    {"sine and power", kFull, Sample::Fractions, 2 * kFewRoundings, R"(
      %a = input f32[501]
      %b = input f32[501]
      %sin = sin f32[501] %a
      %pow = pow f32[501] %a %b
      return %sin %pow)"},
    {"NaN, infinity and signed zero", kQuick, Sample::Edges, 0, R"(
      %a = input f32[144]
      %b = input f32[144]
      %zero = constant f32[] 0
      %sum = add f32[144] %a %b
      %product = mul f32[144] %a %b
      %max = max f32[144] %a %b
      %plus_zero = add f32[144] %a %zero
      %times_zero = mul f32[144] %a %zero
      %minus_itself = sub f32[144] %a %a
      %is_nan = ne bool[144] %a %a
      %at_most = le bool[144] %a %b
      %y = select f32[144] %is_nan %b %a
      %z = select f32[144] %at_most %b %a
      return %sum %product %max %plus_zero %times_zero %minus_itself %y %z)"},
    {"rounding", kFull, Sample::Edges, 0, R"(
      %x = input f32[12]
      %floor = floor f32[12] %x
      %ceil = ceil f32[12] %x
      %round = round f32[12] %x
      %whole = cast i32[12] %x
      return %floor %ceil %round %whole)"},
    {"int32 arithmetic", kFull, Sample::Bits, 0, R"(
      %a = input i32[301]
      %b = input i32[301]
      %places = constant i32[] 19
      %product = mul i32[301] %a %b
      %small = shr i32[301] %b %places
      %quotient = div i32[301] %a %small
      %remainder = rem i32[301] %a %small
      return %product %quotient %remainder)"},
    {"int64 arithmetic", kQuick, Sample::Bits, 0, R"(
      %a = input i64[301]
      %b = input i64[301]
      %places = constant i64[] 29
      %product = mul i64[301] %a %b
      %small = shr i64[301] %b %places
      %quotient = div i64[301] %a %small
      %remainder = rem i64[301] %a %small
      %max = max i64[301] %a %b
      return %product %quotient %remainder %max)"},
    {"bytes and bools", kQuick, Sample::Bits, 0, R"(
      %a = input i8[1003]
      %b = input u16[1003]
      %square = mul i8[1003] %a %a
      %wide = cast u16[1003] %a
      %less = lt bool[1003] %wide %b
      %float = cast f32[1003] %a
      return %square %wide %less %float)"},
    {"casts to and from half types", kFull, Sample::Fractions, 0, R"(
      %x = input f32[1003]
      %h = input f16[1003]
      %f16 = cast f16[1003] %x
      %bf16 = cast bf16[1003] %x
      %wide = cast f32[1003] %h
      return %f16 %bf16 %wide)"},
    {"casts of all kinds of float16", kQuick, Sample::Bits, 0, R"(
      %words = input u32[4001]
      %halves = input u16[4001]
      %x = bitcast f32[4001] %words
      %h = bitcast f16[4001] %halves
      %narrow = cast f16[4001] %x
      %wide = cast f32[4001] %h
      return %narrow %wide)"},
    {"float64 arithmetic", kFull, Sample::Fractions, 0x1p-48, R"(
      %a = input f64[301]
      %b = input f64[301]
      %product = mul f64[301] %a %b
      %exp = exp f64[301] %a
      return %product %exp)"},
    {"random bits", kFull, Sample::Bits, 0, R"(
      %key = input u64[301]
      %counter = input u64[301]
      %y = random u64[301] %key %counter
      return %y)"},
    {"transposing and padding", kFull, Sample::Whole, 0, R"(
      %x = input f32[67,45]
      %turned = view f32[45,67] %x strides [1,45] offset 0
      %y = pad f32[48,70] %turned before [1,2] fill 9
      return %y)"},
    {"sum", kQuick, Sample::Whole, 0, R"(
      %x = input f32[37,1031]
      %rows = contract f32[37] %x sum over [1031] (i0,i1)
      %columns = contract f32[1031] %x sum over [37] (i1,i0)
      %all = contract f32[] %x sum over [37,1031] (i0,i1)
      return %rows %columns %all)"},
    {"arg-max", kFull, Sample::Whole, 0, R"(
      %x = input f32[19,300]
      %max = contract f32[19] %x max over [300] (i0,i1)
      %spread = view f32[19,300] %max strides [1,0] offset 0
      %wins = eq bool[19,300] %x %spread
      %places = iota i32[19,300]
      %none = constant i32[] 1000000
      %winners = select i32[19,300] %wins %places %none
      %first = contract i32[19] %winners min over [300] (i0,i1)
      return %max %first)"},
    {"max pooling", kFull, Sample::Whole, 0, R"(
      %x = input f32[6,15,15]
      %y = contract f32[6,8,8] %x max over [3,3] (i0,2*i1+i3-1,2*i2+i4-1)
      return %y)"},
    {"matmul", kQuick, Sample::Whole, 0, R"(
      %a = input f32[70,83]
      %b = input f32[83,68]
      %y = contract f32[70,68] %a %b sum over [83] (i0,i2) (i2,i1)
      return %y)"},
    {"precision of a matmul", kQuick, Sample::Fractions, 4 * kFewRoundings, R"(
      %a = input f32[72,16]
      %b = input f32[16,64]
      %y = contract f32[72,64] %a %b sum over [16] (i0,i2) (i2,i1)
      return %y)"},
    {"precision of a transposed float16 matmul", kQuick, Sample::Fractions, 16 * kFewRoundings, R"(
      %a = input f16[32,72]
      %b = input f16[32,64]
      %y = contract f32[72,64] %a %b sum over [32] (i2,i0) (i2,i1)
      return %y)"},
    {"long, transposed matmul", kFull, Sample::Whole, 0, R"(
      %a = input f32[2100,20]
      %b = input f32[24,2100]
      %y = contract f32[20,24] %a %b sum over [2100] (i2,i0) (i1,i2)
      return %y)"},
    {"float16 matmul", kQuick, Sample::Whole, 0, R"(
      %a = input f16[72,80]
      %b = input f16[80,64]
      %y = contract f32[72,64] %a %b sum over [80] (i0,i2) (i2,i1)
      return %y)"},
    {"bfloat16 matmul", kQuick, Sample::Whole, 0, R"(
      %a = input bf16[72,80]
      %b = input bf16[64,80]
      %y = contract f32[72,64] %a %b sum over [80] (i0,i2) (i1,i2)
      return %y)"},
    {"TF32 matmul", kQuick, Sample::Whole, 0, R"(
      %a = input f32[72,80]
      %b = input f32[80,64]
      %y = contract f32[72,64] %a %b sum over [80] (i0,i2) (i2,i1) tf32
      return %y)"},
    {"convolution", kQuick, Sample::Whole, 0, R"(
      %x = input f32[2,8,9,9]
      %w = input f32[20,8,3,3]
      %y = contract f32[2,20,9,9] %x %w sum over [8,3,3] (i0,i4,i2+i5-1,i3+i6-1) (i1,i4,i5,i6)
      return %y)"},
    {"attention", kQuick, Sample::Fractions, 16 * kFewRoundings, R"(
      %query = input f32[1,70,16]
      %key = input f32[1,90,16]
      %value = input f32[1,90,16]
      %scale = constant f32[] 0.03125
      %zero = constant f32[] 0
      %one = constant f32[] 1
      %products = contract f32[1,70,90] %query %key sum over [16] (i0,i1,i3) (i0,i2,i3)
      %scores = mul f32[1,70,90] %products %scale
      %weights = exp f32[1,70,90] %scores
      %totals = contract f32[1,70] %weights sum over [90] (i0,i1,i2)
      %sums = contract f32[1,70,16] %weights %value sum over [90] (i0,i1,i3) (i0,i3,i2)
      %spread = view f32[1,70,16] %totals strides [70,1,0] offset 0
      %plain = div f32[1,70,16] %sums %spread
      %y = composite f32[1,70,16] %plain %query %key %value %scale %zero %one attention result 0 options [0]
      return %y)"},
    {"scan", kQuick, Sample::Whole, 0, R"(
      %x = input f32[3,2500]
      %y = scan f32[3,2500] %x axis 1 sum
      return %y)"},
    {"gather", kFull, Sample::Whole, 0, R"(
      %x = input f32[7,33]
      %indices = input i32[40,33]
      %y = gather f32[40,33] %x %indices axis 0 assign
      return %y)"},
    {"scatter", kQuick, Sample::Whole, 0, R"(
      %base = input f32[7,33]
      %indices = input i32[40,33]
      %values = input f32[40,33]
      %y = scatter f32[7,33] %base %indices %values axis 0 sum
      return %y)"},
});
// clang-format on

}  // namespace

std::span<const SelfTestGraph> self_test_graphs() { return kGraphs; }

}  // namespace tenun
