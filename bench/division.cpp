// Counts how evenly the plans of some graphs divide among a CPU's threads. It runs nothing, so any machine will do.
//
//     count_tasks [--steps] THREADS GRAPH...
//
// A graph is a file such as TENUN_DUMP's plan0/0-record.txt. The target has AVX-512 and 1 MiB of cache for each core. A
// step's balance is the share of the threads' time that its tasks fill, if each goes to the first thread that is free.
// For each graph, it prints the share of the arithmetic and of the bytes that lie in steps with fewer tasks than
// threads, and in other steps with a poor balance. `--steps` also lists each step with its schedule and its nest.

#include <algorithm>
#include <iostream>
#include <numeric>
#include <sstream>

#include "graph/parse.h"
#include "passes/memory/slice_steps.h"
#include "passes/plan.h"
#include "platform/error.h"
#include "platform/files.h"
#include "schedule/nest/accesses.h"
#include "schedule/nest/attention.h"
#include "schedule/schedule.h"

namespace tenun {
namespace {

constexpr double kPoorBalance = 0.75;

struct Work {
  double operations = 0;
  double bytes = 0;

  void add(const Work& other, double times = 1) {
    operations += other.operations * times;
    bytes += other.bytes * times;
  }
};

template <typename Predicate>
double points_where(const Nest& nest, const Predicate& counts) {
  double points = 1;
  for (int axis = 0; axis < nest.rank(); ++axis) {
    if (counts(axis)) points *= static_cast<double>(nest.axes[axis].typical_extent());
  }
  return points;
}

/// A term is computed once for each point of the axes along which it varies, and so is a reduction's step.
double count_operations(const Nest& nest) {
  const auto points_of = [&](const std::vector<TermId>& terms) {
    return points_where(nest, [&](int axis) { return varies(nest, terms, {axis}); });
  };
  double operations = 0;
  for (const Reduction& reduction : nest.reductions) operations += points_of(reduction.factors);
  const std::vector<int> kept = kept_axes(nest);
  const double results = points_where(nest, [&](int axis) { return std::ranges::count(kept, axis) > 0; });
  if (!is_attention(nest)) operations += results * static_cast<double>(work_of(nest, stored_terms(nest)));
  return operations;
}

/// Each array counts once, for the points of its widest access, and for no more than it holds.
double count_bytes(const Plan& plan, const Plan::Step& step) {
  const Nest& nest = step.nest;
  std::vector<double> elements(nest.arrays.size());
  const auto access = [&](int array, const Index& index) {
    const auto moves = [&](int axis) { return index.depends_on(axis); };
    elements[array] = std::max(elements[array], points_where(nest, moves));
  };
  for (const Term& term : nest.terms) {
    if (term.kind == Term::Kind::Load) access(term.source, term.index);
  }
  for (const Store& store : nest.stores) access(store.array, store.index);
  double bytes = 0;
  for (size_t array = 0; array < elements.size(); ++array) {
    const auto held = static_cast<double>(plan.bytes_from(step.arguments[array]).estimate());
    bytes += std::min(held, elements[array] * static_cast<double>(size_of(nest.arrays[array].dtype)));
  }
  return bytes;
}

/// The points of each task. Tasks that are not the schedule's tiles are taken to be equal.
std::vector<int64_t> task_sizes(const Nest& nest, const Schedule& schedule, int64_t tasks) {
  std::vector<int64_t> sizes{1};
  for (int axis = 0; axis < nest.rank() && !schedule.tile.empty(); ++axis) {
    const Role role = nest.axes[axis].role;
    if (role != Role::Parallel && role != Role::Row && role != Role::Column) continue;
    const int64_t extent = nest.axes[axis].typical_extent();
    const int64_t tile = schedule.tile[axis].estimate();
    if (std::ssize(sizes) * ceil_div(extent, tile) > tasks) break;
    std::vector<int64_t> finer;
    for (const int64_t size : sizes) {
      for (int64_t first = 0; first < extent; first += tile) finer.push_back(size * std::min(tile, extent - first));
    }
    sizes = std::move(finer);
  }
  if (std::ssize(sizes) != tasks) sizes.assign(tasks, 1);
  return sizes;
}

double balance_of(const std::vector<int64_t>& sizes, int64_t threads) {
  std::vector<int64_t> loads(threads);
  for (const int64_t size : sizes) *std::ranges::min_element(loads) += size;
  const int64_t total = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  return total == 0 ? 1 : static_cast<double>(total) / static_cast<double>(threads * std::ranges::max(loads));
}

void count_tasks(const std::string& path, const Target& target, bool lists_steps) {
  const std::optional<std::string> graph = read_file(path);
  if (!graph) throw UsageError("cannot read {}", path);
  Plan plan = make_plan(parse_graph(*graph), target, "plan");
  slice_steps(plan, target);
  Work all, serial, few, uneven, with_idling;
  for (const Plan::Step& step : plan.steps) {
    if (plan.is_preparing(step)) continue;
    const Schedule schedule = candidate_schedules(step.nest, target).front();
    const int64_t tasks = apply_schedule(step.nest, schedule, target).tasks;
    const double balance = balance_of(task_sizes(step.nest, schedule, tasks), target.threads);
    const Work work{count_operations(step.nest), count_bytes(plan, step)};
    all.add(work);
    with_idling.add(work, 1 / balance);
    if (tasks == 1) serial.add(work);
    if (tasks < target.threads) {
      few.add(work);
    } else if (balance < kPoorBalance) {
      uneven.add(work);
    }
    if (!lists_steps) continue;
    std::cout << text("step: {} tasks, balance {:.2f}, {:.0f} operations, {:.0f} bytes, {}\n{}\n", tasks, balance,
                      work.operations, work.bytes, schedule, step.nest);
  }
  const auto percent = [](double part, double whole) { return whole > 0 ? 100 * part / whole : 0; };
  const auto shares = [&](const Work& part, const Work& whole) {
    return text("{:5.1f}% {:5.1f}%", percent(part.operations, whole.operations), percent(part.bytes, whole.bytes));
  };
  std::cout << text("one task {}  too few {}  uneven {}  balance {}  {}\n", shares(serial, all), shares(few, all),
                    shares(uneven, all), shares(all, with_idling), path);
}

}  // namespace
}  // namespace tenun

int main(int count, char** arguments) {
  try {
    const bool lists_steps = count > 1 && std::string_view(arguments[1]) == "--steps";
    const int first_graph = lists_steps ? 3 : 2;
    tenun::Target target{
        .vector_bytes = 64, .vector_registers = 32, .has_fma = true, .converts_f16 = true, .level2_bytes = 1 << 20};
    const bool has_threads = count > first_graph && std::istringstream(arguments[first_graph - 1]) >> target.threads;
    if (!has_threads || target.threads < 1) throw tenun::UsageError("usage: count_tasks [--steps] THREADS GRAPH...");
    for (const char* path : std::span(arguments + first_graph, arguments + count))
      tenun::count_tasks(path, target, lists_steps);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
