#include <gmock/gmock.h>

#include "device_matrix.h"
#include "device_runner.h"
#include "execute/plan_cache.h"
#include "execute/stats.h"
#include "graph/parse.h"
#include "platform/interrupt.h"

namespace tenun::test {
namespace {

using Numbers = std::vector<int64_t>;

/// 1, 2, 3 and so on.
Numbers counting(int64_t count) {
  Numbers numbers(count);
  for (int64_t place = 0; place < count; ++place) numbers[place] = place + 1;
  return numbers;
}

class LoopsOn : public DeviceTest {
 protected:
  void load(const std::string& source, const std::vector<Numbers>& arguments) {
    graph_ = parse_graph(source);
    inputs_.clear();
    for (const Numbers& numbers : arguments) {
      const Node& input = graph_[static_cast<NodeId>(inputs_.size())];
      Elements elements;
      for (const int64_t number : numbers) elements.push_back(Scalar::from_integer(input.dtype(), number));
      inputs_.push_back(upload(backend(), input, elements));
    }
  }

  std::vector<Numbers> run(int preconditions = 0) {
    std::vector<Numbers> results;
    for (const Stored& output : plans_.get_with_preconditions(graph_, preconditions)->run(inputs_, {}))
      results.push_back(numbers_in(graph_.outputs[results.size()], output));
    return results;
  }

  Numbers input(int slot) const { return numbers_in(slot, inputs_[slot]); }

 private:
  Numbers numbers_in(NodeId id, const Stored& stored) const {
    Numbers numbers;
    for (const Scalar element : download(backend(), graph_[id].type, stored)) numbers.push_back(element.to_integer());
    return numbers;
  }

  PlanCache plans_{backend()};
  Graph graph_;
  std::vector<Stored> inputs_;
};
INSTANTIATE_TEST_SUITE_P(Devices, LoopsOn, testing::ValuesIn(plain_variants()), variant_name);

/// The state is multiplied by a matrix and takes in a slice. Gives the last state, and the one before each trip.
std::string recurrence(int trips, bool reverse, std::string_view layout = "[0,1]") {
  const std::string loop = text("%first %x %turned trips {} carried 1 sliced 1 {}", trips, reverse ? "reverse" : "");
  return text("%first = input i32[3] donated\n%x = input i32[{},3] layout {}\n%w = input i32[3,3]\n", trips, layout) +
         "%turned = view i32[3,3] %w strides [1,3] offset 0\n%last = loop i32[3] " + loop + R"( result 0 body {
           %state = input i32[3]
           %slice = input i32[3]
           %weight = input i32[3,3]
           %product = contract i32[3] %state %weight sum over [3] (i1) (i1,i0)
           %next = add i32[3] %product %slice
           return %next %state
         })" +
         text("\n%all = loop i32[{},3] {} result 1 body of %last\nreturn %last %all", trips, loop);
}

std::vector<Numbers> recurrence_arguments(int trips) {
  return {{5, 6, 7}, counting(int64_t{3} * trips), {0, 1, 0, 0, 0, -1, 1, 0, 0}};
}

std::vector<Numbers> recurrence_results(int trips, bool reverse) {
  const std::vector<Numbers> arguments = recurrence_arguments(trips);
  Numbers state = arguments[0];
  Numbers all(arguments[1].size());
  for (int64_t trip = 0; trip < trips; ++trip) {
    const int64_t first = 3 * (reverse ? trips - 1 - trip : trip);
    std::ranges::copy(state, all.begin() + first);
    const int64_t* slice = &arguments[1][first];
    state = {state[1] + slice[0], -state[2] + slice[1], state[0] + slice[2]};
  }
  return {state, all};
}

TEST_P(LoopsOn, CarrySliceAndStackInEitherDirection) {
  for (const int trips : {0, 1, 3, 8, 19}) {
    for (const bool reverse : {false, true}) {
      load(recurrence(trips, reverse), recurrence_arguments(trips));
      EXPECT_EQ(run(), recurrence_results(trips, reverse)) << trips << " trips, reverse " << reverse;
    }
  }
}

TEST_P(LoopsOn, SliceASequenceInAnyLayout) {
  load(recurrence(11, false, "[1,0]"), recurrence_arguments(11));
  EXPECT_EQ(run(), recurrence_results(11, false));
}

TEST_P(LoopsOn, BuildNoPlanForANewCountOfTrips) {
  load(recurrence(3, false), recurrence_arguments(3));
  run();
  const int64_t built = stats().plans_built;
  for (const int trips : {2, 16, 45}) {
    load(recurrence(trips, false), recurrence_arguments(trips));
    EXPECT_EQ(run(), recurrence_results(trips, false));
  }
  EXPECT_EQ(stats().plans_built, built);
}

TEST_P(LoopsOn, KeepApartStatesThatABodyOnlyPassesOn) {
  const std::string loop = "loop i32[2] %a %b %b %c trips 11 carried 3 sliced 0";
  load("%a = input i32[2]\n%b = input i32[2]\n%c = input i32[2]\n%p = " + loop + R"( result 0 body {
         %x = input i32[2]
         %y = input i32[2]
         %z = input i32[2]
         %same = input i32[2]
         %sum = add i32[2] %x %y
         %more = add i32[2] %sum %z
         return %more %x %same
       })" +
           text("\n%q = {} result 1 body of %p\nreturn %p %q", loop),
       {{1, 2}, {3, 4}, {5, 6}});
  std::vector<Numbers> expected = {{1, 2}, {3, 4}};
  for (Numbers third = {3, 4}; [[maybe_unused]] const int64_t trip : counting(11)) {
    const auto sum = [&](int place) { return expected[0][place] + expected[1][place] + third[place]; };
    expected = {{sum(0), sum(1)}, expected[0]};
    third = {5, 6};
  }
  EXPECT_EQ(run(), expected);
  EXPECT_EQ((std::vector{input(0), input(1), input(2)}), (std::vector<Numbers>{{1, 2}, {3, 4}, {5, 6}}));
}

TEST_P(LoopsOn, DoNotOverwriteAnInputThatALoopHasGivenBack) {
  load(R"(%a = input i32[2]
          %b = input i32[2] donated
          %same = loop i32[2] %a %b trips 2 carried 1 sliced 0 result 0 body {
            %x = input i32[2]
            %y = input i32[2]
            return %y
          }
          %square = mul i32[2] %b %b
          return %same %square)",
       {{1, 2}, {3, 4}});
  EXPECT_EQ(run(), (std::vector<Numbers>{{3, 4}, {9, 16}}));
}

TEST_P(LoopsOn, MayBeNested) {
  load(R"(%first = input i32[]
          %x = input i32[3,4]
          %total = loop i32[] %first %x trips 3 carried 1 sliced 1 result 0 body {
            %before = input i32[]
            %row = input i32[4]
            %after = loop i32[] %before %row trips 4 carried 1 sliced 1 result 0 body {
              %sum = input i32[]
              %element = input i32[]
              %next = add i32[] %sum %element
              return %next
            }
            return %after
          }
          return %total)",
       {{100}, counting(12)});
  EXPECT_EQ(run(), std::vector<Numbers>{{178}});
}

/// Squares its input before, within and after a loop, and has the precondition that the loop's result is small.
constexpr std::string_view kSquares = R"(%x = input i32[] donated
    %y = input i32[] donated
    %before = mul i32[] %y %y
    %power = loop i32[] %x trips 2 carried 1 sliced 0 result 0 body {
      %state = input i32[]
      %next = mul i32[] %state %state
      return %next
    }
    %limit = constant i32[] 50
    %holds = lt bool[] %power %limit
    %after = mul i32[] %x %x
    return %before %power %after %holds)";

TEST_P(LoopsOn, OverwriteNoInputIfAPreconditionIsFalse) {
  load(std::string(kSquares), {{2}, {5}});
  EXPECT_EQ(run(1), (std::vector<Numbers>{{25}, {16}, {4}, {1}}));
  load(std::string(kSquares), {{3}, {5}});
  EXPECT_THROW(run(1), PreconditionError);
  EXPECT_EQ((std::vector{input(0), input(1)}), (std::vector<Numbers>{{3}, {5}}));
}

TEST_P(LoopsOn, OverwriteNoInputIfTheyAreInterrupted) {
  load(std::string(kSquares), {{2}, {5}});
  set_interrupt_test([] { return true; });
  while (!is_interrupted()) continue;
  EXPECT_THROW(run(1), Interrupted);
  set_interrupt_test(nullptr);
  EXPECT_EQ((std::vector{input(0), input(1)}), (std::vector<Numbers>{{2}, {5}}));
}

}  // namespace
}  // namespace tenun::test
