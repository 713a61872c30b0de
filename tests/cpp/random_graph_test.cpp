// TENUN_TEST_SEED chooses the first seed, and TENUN_DEVICE the devices. TENUN_TEST_GRAPHS sets how many graphs each
// device gets, or TENUN_TEST_SCALE multiplies its usual number.

#include "random_graph.h"

#include <gtest/gtest.h>
#ifndef _WIN32
#include <unistd.h>
#endif

#include <csignal>
#include <set>

#include "agreement.h"
#include "device_matrix.h"
#include "device_runner.h"
#include "graph/node_sizes.h"
#include "graph/parse.h"
#include "graph/verify.h"
#include "platform/system.h"
#include "platform/text.h"

namespace tenun::test {
namespace {

uint64_t setting(const char* name, uint64_t usual) {
  const std::optional<std::string> value = environment_variable(name);
  return value ? std::stoull(*value) : usual;
}

std::string as_test(uint64_t seed, const Graph& graph) {
  return text("TEST_P(Schedules, Seed{}) {{\n  expect_agreement(backend(), R\"(\n{})\");\n}}\n", seed, to_text(graph));
}

#ifdef _WIN32
// Its signals have no handlers that can be put back.
using CrashNote = std::string;
#else
/// While it lives, a crash prints a note and then takes its usual course.
class CrashNote {
 public:
  explicit CrashNote(std::string note) {
    note_ = std::move(note);
    struct sigaction action = {};
    action.sa_handler = [](int signal) {
      std::ignore = write(STDERR_FILENO, note_.data(), note_.size());
      restore();
      if (signal == SIGABRT) std::raise(signal);  // The others recur on return.
    };
    for (size_t which = 0; which < kSignals.size(); ++which) sigaction(kSignals[which], &action, &previous_[which]);
  }
  ~CrashNote() { restore(); }

 private:
  static void restore() {
    for (size_t which = 0; which < kSignals.size(); ++which) sigaction(kSignals[which], &previous_[which], nullptr);
  }

  static constexpr std::array kSignals = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
  static inline std::array<struct sigaction, kSignals.size()> previous_;
  static inline std::string note_;
};
#endif

class RandomGraphsOn : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(Devices, RandomGraphsOn, testing::ValuesIn(all_variants()), variant_name);

/// The graph with `factor` for each factor 3 of its sizes, if that is well formed and not much larger. Updates would no
/// longer cover their bases.
std::optional<Graph> rescaled(Graph graph, int64_t factor) {
  constexpr int64_t kMaxPoints = 200'000;
  for (Node& node : graph.nodes) {
    for_each_size(node, [&](Size& size, bool /*is_extent*/) {
      int64_t scale = 1;
      for (; size != 0 && size % 3 == 0; size /= 3) scale *= factor;
      size *= scale;
    });
    const int64_t points = element_count(node.op == Op::Contract ? index_extents(node) : node.shape());
    if (node.op == Op::Update || points > kMaxPoints) return std::nullopt;
  }
  try {
    verify(graph, "rescaling");
  } catch (const InternalError&) {
    return std::nullopt;
  }
  return graph;
}

TEST_P(RandomGraphsOn, AgreeWithTheReferenceAsTheirSizesChange) {
  if (GetParam().name == "reference" || GetParam().name.starts_with("xla")) GTEST_SKIP() << "has no symbolic plans";
  const uint64_t count = setting("TENUN_TEST_GRAPHS", GetParam().graphs * setting("TENUN_TEST_SCALE", 1)) / 8 + 1;
  uint64_t seed = setting("TENUN_TEST_SEED", std::stoull(to_text(digest(GetParam().name)).substr(5, 5), nullptr, 16));
  for (uint64_t tried = 0; tried < count; ++seed) {
    const Graph graph = random_graph(seed);
    const std::optional<Graph> other = rescaled(graph, 4);
    if (!other || to_text(*other) == to_text(graph)) continue;
    ++tried;
    for (const int64_t factor : {3, 4, 6, 5, 7, 2, 8}) {
      const std::optional<Graph> scaled = rescaled(graph, factor);
      if (!scaled) continue;
      const CrashNote note(text("crashed on seed {} with the factor {}:\n{}", seed, factor, *scaled));
      ASSERT_EQ(find_fault(backend(), *scaled), std::nullopt) << "seed " << seed << ", factor " << factor << ":\n"
                                                              << to_text(*scaled);
    }
  }
}

TEST_P(RandomGraphsOn, AgreeWithTheReference) {
  Backend& backend = DeviceTest::backend();
  // Each variant has graphs of its own, so that a quick run covers more of them.
  const uint64_t first =
      setting("TENUN_TEST_SEED", std::stoull(to_text(digest(GetParam().name)).substr(0, 5), nullptr, 16));
  const uint64_t count = setting("TENUN_TEST_GRAPHS", GetParam().graphs * setting("TENUN_TEST_SCALE", 1));
  int failures = 0;
  for (uint64_t seed = first; seed < first + count && failures < 5; ++seed) {
    const Graph graph = random_graph(seed);
    const CrashNote note("crashed on\n" + as_test(seed, graph));
    if (!find_fault(backend, graph)) continue;
    const Graph smallest = shrink(backend, graph);
    ADD_FAILURE() << "seed " << seed << ": " << find_fault(backend, smallest).value_or("the fault comes and goes")
                  << "\n"
                  << as_test(seed, smallest);
    ++failures;
  }
}

TEST(RandomGraphs, AreWellFormedAndSurviveBeingPrinted) {
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    const Graph graph = random_graph(seed);
    verify(graph, text("seed {}", seed));
    ASSERT_EQ(to_text(parse_graph(to_text(graph))), to_text(graph));
  }
}

TEST(RandomGraphs, CoverEveryPrimitiveAndType) {
  std::set<Op> ops;
  std::set<DType> dtypes;
  for (uint64_t seed = 0; seed < 600; ++seed) {
    for (const Node& node : random_graph(seed).nodes) {
      ops.insert(node.op);
      dtypes.insert(node.dtype());
    }
  }
  ops.insert(Op::Loop);  // No backend meets one.
  EXPECT_EQ(ops.size(), all_ops().size());
  EXPECT_EQ(dtypes.size(), kDTypes.size());
}

/// The reference device, but for one mistake.
class ConfusedBackend final : public Backend {
 public:
  Memory& memory() override { return device("reference").memory(); }
  std::unique_ptr<Executable> compile(const Graph& graph) override {
    Graph mistaken = graph;
    for (Node& node : mistaken.nodes) node.op = node.op == Op::Max ? Op::Min : node.op;
    return device("reference").compile(mistaken);
  }
};

TEST(RandomGraphs, AFaultIsFoundAndShrunk) {
  const Graph graph = parse_graph(R"(
    %x = input f32[4,5] donated layout [1,0]
    %e = exp f32[4,5] %x
    %m = max f32[4,5] %e %x
    %s = contract f32[4] %m sum over [5] (i0,i1)
    return %e %s)");
  ConfusedBackend confused;
  EXPECT_FALSE(find_fault(device("reference"), graph));
  EXPECT_EQ(to_text(shrink(confused, graph)),
            "%0 = input f32[4,5] slot 0\n%1 = input f32[4,5] slot 1\n%2 = max f32[4,5] %1 %0\nreturn %2\n");
}

}  // namespace
}  // namespace tenun::test
