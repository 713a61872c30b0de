#include "device/submissions.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "dice.h"
#include "graph/parse.h"
#include "passes/plan.h"
#include "platform/text.h"
#include "schedule/schedule.h"

namespace tenun::test {
namespace {

const Target kIntegrated = {
    .vector_registers = 32, .threads = 1 << 14, .element_fmas = 100, .group_threads = 256, .shared_bytes = 32 << 10};

std::vector<Workload> workloads_of(std::string_view source) {
  std::vector<Workload> workloads;
  for (const Plan::Step& step : make_plan(parse_graph(source), kIntegrated, "").steps) {
    const Schedule schedule = candidate_schedules(step.nest, kIntegrated).front();
    workloads.emplace_back(apply_schedule(step.nest, schedule, kIntegrated), kIntegrated);
  }
  return workloads;
}

double steps_of(const Submission& submission, std::span<const Workload> workloads) {
  double steps = 0;
  for (const TaskRange& range : submission) {
    const Workload& work = workloads[range.program];
    steps += static_cast<double>(ceil_div(range.count, work.wave_tasks)) * work.wave_steps;
  }
  return steps;
}

TEST(Submissions, HoldEachTaskOnceAndInOrder) {
  Dice dice(1);
  std::vector<Workload> workloads(300);
  for (Workload& work : workloads) {
    work.tasks = dice.among({1, 70, 5000, 100'000});
    work.wave_tasks = dice.among({64, 1000});
    work.wave_steps = dice.among({1, 900, 300'000, 2'000'000});
    work.max_launch_tasks = dice.among({100, 65'535});
  }
  TaskRange next;
  for (const Submission& submission : split_into_submissions(workloads)) {
    const bool is_one_wave = submission.size() == 1 && submission[0].count <= workloads[next.program].wave_tasks;
    ASSERT_TRUE(steps_of(submission, workloads) <= kMaxSubmissionSteps || is_one_wave);
    for (const TaskRange& range : submission) {
      ASSERT_EQ(std::pair(range.program, range.first), std::pair(next.program, next.first));
      ASSERT_LE(range.count, workloads[range.program].max_launch_tasks);
      next.first += range.count;
      if (next.first == workloads[range.program].tasks) next = {range.program + 1};
    }
  }
  EXPECT_EQ(next.program, workloads.size());
}

TEST(Submissions, OfLongKernelsStayWithinTheBound) {
  for (const char* result :
       {"contract f32[8192,8192] %a %a sum over [8192] (i0,i2) (i2,i1)",
        "contract f32[512,512] %wide %wide sum over [131072] (i0,i2) (i1,i2)",
        "contract f32[] %a sum over [8192,8192] (i0,i1)", "scan f32[512,131072] %wide axis 1 sum"}) {
    const std::vector<Workload> workloads =
        workloads_of(text("%a = input f32[8192,8192]\n%wide = input f32[512,131072]\n%y = {}\nreturn %y", result));
    for (const Submission& submission : split_into_submissions(workloads))
      EXPECT_LE(steps_of(submission, workloads), kMaxSubmissionSteps) << result;
  }
}

TEST(Submissions, CountAMatmulByItsMultiplyAdds) {
  const std::vector<Workload> workloads = workloads_of(
      "%a = input f32[8192,8192]\n%y = contract f32[8192,8192] %a %a sum over [8192] (i0,i2) (i2,i1)\nreturn %y");
  const double least = 0x1p39 / static_cast<double>(kIntegrated.threads) / kMaxSubmissionSteps;
  EXPECT_GE(split_into_submissions(workloads).size(), least);
  EXPECT_LE(split_into_submissions(workloads).size(), 4 * least);
}

TEST(Submissions, AScatterOfMillionsSpreadsOverTheDevice) {
  constexpr int64_t kValues = 1 << 24;
  for (const char* aggregate : {"sum", "max", "assign"}) {
    double steps = 0;
    for (const Workload& work : workloads_of(text(R"(
      %base = input f32[1000]
      %places = input i64[{0}]
      %values = input f32[{0}]
      %y = scatter f32[1000] %base %places %values axis 0 {1}
      return %y)",
                                                  kValues, aggregate))) {
      EXPECT_LT(work.wave_steps, 1 << 15) << aggregate;
      steps += static_cast<double>(ceil_div(work.tasks, work.wave_tasks)) * work.wave_steps;
    }
    // One thread's walk through the indices would take many steps for each.
    EXPECT_LT(steps, kValues / 4) << aggregate;
  }
}

}  // namespace
}  // namespace tenun::test
