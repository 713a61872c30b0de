#include <gmock/gmock.h>

#include "graph/parse.h"
#include "graph/verify.h"
#include "platform/error.h"

namespace tenun {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

void expect_rejection(std::string_view source, const std::string& message) {
  EXPECT_THAT([&] { parse_graph(source); }, ThrowsMessage<UsageError>(HasSubstr(message))) << source;
}

TEST(GraphText, EveryAttributeSurvivesParsingAndPrinting) {
  const std::string source = R"(%0 = input f32[2,3] slot 1 donated layout [1,0]
%1 = parameter i64[] slot 0
%2 = constant u64[] 18446744073709551615
%3 = constant f64[2] 0.1
%4 = iota i32[2,3]
%5 = view f32[3,2] %0 strides [-1,3] offset 2
%6 = pad f32[4,1] %5 before [1,-1] fill -inf
%7 = gather f32[2,3] %0 %4 axis 1 assign
%8 = scatter f32[2,3] %0 %4 %7 axis 0 max
%9 = update f32[2,3] %8 %6 %1 strides [1,0] offset 0
%10 = contract f32[2] %9 %5 sum over [3] (i0,2*i0+i1-1) (-1*i1+2,0)
return %10 %2 %3
)";
  EXPECT_EQ(to_text(parse_graph(source)), source);
}

TEST(GraphText, NamesSpacingSlotsAndLayoutsAreOptional) {
  const Graph graph = parse_graph(R"(
      %left = input f32[2, 3]
      %right=input f32[3]

      %y = contract f32[2] %left %right sum over [3] (i0, i1) (2 - i1)
      return %y)");
  EXPECT_EQ(graph[0].layout, row_major(2));
  EXPECT_EQ(to_text(graph), R"(%0 = input f32[2,3] slot 0
%1 = input f32[3] slot 1
%2 = contract f32[2] %0 %1 sum over [3] (i0,i1) (-1*i1+2)
return %2
)");
}

TEST(GraphText, MistakesAreReportedWithTheirLine) {
  expect_rejection("%x = input f32[2]\n  %y = neg f32[2] %z", "line 2, '%y = neg f32[2] %z': %z is not defined");
  expect_rejection("%x = input f32[2]\n%x = input f32[2]", "%x is defined twice");
  expect_rejection("%x = cube f32[2]", "'cube' is no primitive");
  expect_rejection("%x = input f31[2]", "'f31' is no element type");
  expect_rejection("%x = input f32[2", "expected ',' at the end");
  expect_rejection("%x = input f32[2] soon", "expected the end of the line before 'soon'");
  expect_rejection("%x = constant i8[] 128", "128 is out of the range of i8");
  expect_rejection("%x = constant f32[] 1.5x", "'1.5x' is no number");
  expect_rejection("%x = input f32[2]\n%y = contract f32[] %x sum over [2] (i1)", "there is no index i1");
  expect_rejection("%x = input f32[2]", "no line that begins with 'return'");
  expect_rejection("return\n%x = input f32[2]", "nothing may follow the return");
}

constexpr std::string_view kLoop = R"(%0 = input f32[2] slot 0
%1 = input f32[5,2] slot 1
%2 = loop f32[2] %0 %1 trips 5 carried 1 sliced 1 reverse result 0 body {
  %0 = input f32[2] slot 0
  %1 = input f32[2] slot 1
  %2 = loop f32[2] %0 %1 trips 3 carried 1 sliced 0 result 0 body {
    %0 = input f32[2] slot 0
    %1 = input f32[2] slot 1
    %2 = add f32[2] %0 %1
    return %2
  }
  %3 = lt bool[2] %0 %1
  return %2 %3
}
%3 = loop bool[5,2] %0 %1 trips 5 carried 1 sliced 1 reverse result 1 body of %2
)";

TEST(GraphText, LoopsSurviveParsingAndPrinting) {
  const std::string source = std::string(kLoop) + "return %2 %3\n";
  const Graph graph = parse_graph(source);
  verify(graph, "parsing");
  EXPECT_EQ(to_text(graph), source);
  expect_rejection(kLoop.substr(0, kLoop.rfind('}')), "body is not closed");
}

TEST(Verify, RejectsLoopsThatDoNotFitTheirBody) {
  const auto rejects = [](const std::string& node, const std::string& message) {
    expect_rejection(text("{}%y = loop {} body of %2", kLoop, node), message);
  };
  rejects("f32[2] %0 %1 trips 4 carried 1 sliced 1 result 0", "a position for each trip");
  rejects("f32[2] %0 %1 trips 5 carried 1 sliced 2 result 0", "more operands than it has");
  rejects("f32[2] %0 %1 trips 5 carried 1 sliced 0 result 0", "does not match its operand");
  rejects("f32[2] %0 %0 trips 5 carried 2 sliced 0 result 0", "changes the type of a carried value");
  rejects("f32[2] %0 %1 trips 5 carried 1 sliced 1 result 2", "no such output");
  rejects("bool[2] %0 %1 trips 5 carried 1 sliced 1 result 1", "the result has the wrong type");
}

TEST(Verify, RejectsNodesThatDoNotFitTheirOperands) {
  const auto rejects = [](const std::string& node, const std::string& message) {
    expect_rejection("%x = input f32[2,3]\n%i = input i64[3,3]\n%h = input f16[2,3]\n%y = " + node, message);
  };
  rejects("add f32[3,2] %x %x", "add(f32[2,3], f32[2,3]) -> f32[3,2]: the shapes differ");
  rejects("add f32[2,3] %x", "the number of operands is wrong");
  rejects("add f32[2,3] %x %h", "the types f32 and f16 differ");
  rejects("contract f16[2] %h %h sum over [3] (i0,i1) (i0,i1)", "not defined for the type");
  rejects("contract f64[2] %h %h sum over [3] (i0,i1) (i0,i1)", "neither the result's type");
  rejects("contract f32[2] %h max over [3] (i0,i1)", "neither the result's type");
  rejects("add f16[2,3] %h %h", "is not defined for f16");
  rejects("lt f32[2,3] %x %x", "the result has the wrong type");
  rejects("bitcast i64[2,3] %x", "cannot reinterpret f32 as i64");
  rejects("view f32[3] %x strides [3] offset 0", "out of bounds");
  rejects("view f32[3] %x strides [-1] offset 1", "out of bounds");
  rejects("gather f32[3,3] %x %i axis 1 assign", "too large off the axis");
  rejects("gather f32[3,3] %x %i axis 2 assign", "the axis is out of range");
  rejects("contract f32[] %x %x max over [] (0,0) (0,0)", "products can only be summed");
  rejects("contract f32[] %x sum over [] (0)", "lacks the rank of its operand");
  rejects("input f32[2,3] layout [0,0]", "no permutation");
  rejects("blank f32[-1]", "negative size");
}

TEST(Verify, NamesTheStageThatBrokeAGraph) {
  const Graph graph = parse_graph("%x = input f32[2]\n%y = neg f32[2] %x\nreturn %y");
  const auto expect_broken = [](const Graph& broken, const std::string& message) {
    EXPECT_THAT([&] { verify(broken, "folding"); },
                ThrowsMessage<InternalError>(HasSubstr("after folding: " + message)));
  };
  EXPECT_NO_THROW(verify(graph, "folding"));
  expect_broken({graph.nodes, {2}}, "there is no output %2");
  expect_broken({{graph[1], graph[0]}, {0}}, "%0 uses %0 too early");
  expect_broken({{graph[0], {Op::Neg, {DType::F32, {3}}, {0}}}, {1}}, "%1 = neg(f32[2]) -> f32[3]");
}

TEST(Graph, DeadNodesAreRemoved) {
  const Graph graph = parse_graph(R"(
    %x = input f32[2]
    %unused = exp f32[2] %x
    %y = neg f32[2] %x
    return %y)");
  EXPECT_EQ(to_text(remove_dead_nodes(graph)), "%0 = input f32[2] slot 0\n%1 = neg f32[2] %0\nreturn %1\n");
}

}  // namespace
}  // namespace tenun
