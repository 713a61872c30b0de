#include "check/examine.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <random>

#include "check/spread.h"
#include "check/witness.h"
#include "platform/text.h"

namespace tenun::check {
namespace {

// The work that goes into the samples of one probe, and the work of one step of the oracle, both in terms of a sum.
constexpr int64_t kWork = int64_t{1} << 18;
constexpr int64_t kStepWork = 16;
constexpr int64_t kFewestSamples = 4;

std::atomic<double> largest_error_seen = 0;

/// "contract f32[64,784], f32[10,784] -> f32[64,10], a sum over [784]"
std::string describe(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  std::string operands;
  for (const NodeId operand : node.operands)
    operands += text("{}{}", operands.empty() ? "" : ", ", graph[operand].type);
  std::string line = text("  Primitive: {}({}) -> {}", node.op, operands, node.type);
  if (const auto* contraction = std::get_if<Contraction>(&node.attributes)) {
    line += text(", a {} over {}", contraction->aggregate, contraction->reduced);
  }
  return line + '\n';
}

std::string describe_error(const Node& node, int64_t element, Scalar result, Scalar right, double allowed) {
  return text("  Element {} is {} and should be {}: the error is {:.3g}, and rounding explains {:.3g}.\n",
              position_of(element, node.shape()), result, right, std::abs(result.to_double() - right.to_double()),
              allowed);
}

int64_t work_per_element(const Graph& graph, const Witness& witness, NodeId id) {
  const Node& node = graph[id];
  if (node.op == Op::Contract) return element_count(node.get<Contraction>().reduced) + 4 * kStepWork;
  if (node.op == Op::Sort) return (graph[node.operands[0]].shape()[1] + 1) * kStepWork;
  if (node.op != Op::Scan && node.op != Op::Scatter) return witness.steps(id) * kStepWork;
  return (graph[node.operands.back()].shape()[node.get<Indexing>().axis] + 1) * kStepWork;
}

/// Faults gather at the edges of a value, where tiles and vectors are cut short.
int64_t draw_element(std::mt19937_64& random, const Shape& shape) {
  int64_t element = 0;
  for (const int64_t size : shape) {
    const uint64_t bits = random();
    const auto anywhere = static_cast<int64_t>((bits >> 3) % static_cast<uint64_t>(size));
    const int64_t edge = bits % 8 == 0 ? 0 : size - 1;
    element = element * size + (bits % 8 < 2 ? edge : anywhere);
  }
  return element;
}

std::vector<int64_t> choose_samples(const Graph& graph, NodeId id, int64_t count, uint64_t seed, Oracle& oracle) {
  const Node& node = graph[id];
  std::vector<int64_t> samples(std::min<int64_t>(count, node.elements()));
  if (count >= node.elements()) {
    std::iota(samples.begin(), samples.end(), 0);
    return samples;
  }
  std::mt19937_64 random(seed);
  const bool writes = (node.op == Op::Update || node.op == Op::Scatter) && graph[node.operands[1]].elements() > 0;
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    samples[sample] = sample == 0 ? node.elements() - 1 : Size(draw_element(random, node.shape()));
    if (!writes || sample % 2 == 0) continue;
    samples[sample] = oracle.written_by(id, draw_element(random, graph[node.operands[1]].shape())).value_or(0);
  }
  return samples;
}

std::optional<Finding> check_probe(const Job& job, const Witness& witness, NodeId id, Sampling sampling) {
  Oracle oracle(job.graph, job.parameters, witness.known());
  const int64_t count = sampling.effort * std::max(kWork / work_per_element(job.graph, witness, id), kFewestSamples);
  const std::vector<int64_t> samples = choose_samples(job.graph, id, count, sampling.seed, oracle);
  std::string example;
  int64_t wrong = 0;
  double error = 0;
  double scale = 0;
  for (const int64_t element : samples) {
    const Scalar result = oracle.value({id, element}).value;
    const Estimate right = oracle.expect({id, element}, result);
    if (is_float(result.dtype) && !right.unknown && std::isfinite(right.value.to_double())) {
      error = std::max(error, std::abs(result.to_double() - right.value.to_double()));
      scale = std::max(scale, std::abs(right.value.to_double()));
    }
    if (right.allows(result) || wrong++ > 0) continue;
    example = describe_error(job.graph[id], element, result, right.value,
                             right.is_exact() ? 0 : (right.high - right.low) / 2);
  }
  if (scale > 0) largest_error_seen = std::max<double>(largest_error_seen, error / scale);
  if (wrong == 0) return std::nullopt;
  return Finding{id, text("{}{}  Of {} elements compared, {} are off.\n", describe(job.graph, id), example,
                          samples.size(), wrong)};
}

/// An output that is not as the witness has it.
struct Suspect {
  size_t output;
  Spread spread;
  Scalar result;
  Scalar witnessed;
};

std::optional<Finding> beyond_noise(Runner& runner, const Job& job, std::vector<Suspect> suspects) {
  if (suspects.empty()) return std::nullopt;
  Noise noise(runner, job);
  while (!suspects.empty() && noise.measure_more()) {
    std::erase_if(suspects, [&](const Suspect& suspect) { return suspect.spread.is_within(noise[suspect.output]); });
  }
  if (suspects.empty()) return std::nullopt;
  const auto& [output, spread, result, witnessed] = suspects.front();
  const NodeId id = job.graph.outputs[output];
  return Finding{id, text("{}{}  Of {} elements, {} differ from a run with less fusion, which is right.\n",
                          describe(job.graph, id),
                          describe_error(job.graph[id], spread.worst, result, witnessed, noise[output].largest),
                          job.graph[id].elements(), spread.count)};
}

/// The row-major number of one.
std::optional<int64_t> nan_in(const HostValue& value) {
  for (int64_t place = 0, count = element_count(value.type.shape); place < count; ++place) {
    if (std::isnan(value.number_at(place))) return element_placed_at(place, value.type.shape, value.strides);
  }
  return std::nullopt;
}

Finding trace_nan(const Graph& graph, Oracle& oracle, Element element) {
  const auto is_nan = [&](Element source) { return std::isnan(oracle.value(source).value.to_double()); };
  for (;;) {
    const std::vector<Element> sources = oracle.sources(element);
    const auto cause = std::ranges::find_if(sources, is_nan);
    const bool is_given = cause != sources.end() && graph[cause->node].op == Op::Input;
    if (cause != sources.end() && !is_given) {
      element = *cause;
      continue;
    }
    std::string why = is_given ? ", which was in its data already" : "";
    for (size_t shown = 0; !is_given && is_elementwise(graph[element.node].op) && shown < sources.size(); ++shown) {
      why += text("{} {}", shown == 0 ? ", from" : " and", oracle.value(sources[shown]).value);
    }
    return {element.node, text("{}  Element {} is NaN{}.\n", describe(graph, element.node),
                               position_of(element.number, graph[element.node].shape()), why)};
  }
}

}  // namespace

std::optional<Finding> find_difference(Runner& runner, const Job& job, std::span<const Stored> outputs,
                                       Sampling sampling) {
  std::multimap<NodeId, size_t> positions;
  for (size_t output = 0; output < outputs.size(); ++output) positions.emplace(job.graph.outputs[output], output);
  std::optional<Finding> finding;
  std::vector<Suspect> suspects;
  {
    Witness witness(runner, job, /*remembers=*/false);
    witness.run([&](NodeId id) {
      finding = check_probe(job, witness, id, sampling);
      for (auto [entry, end] = positions.equal_range(id); entry != end; ++entry) {
        const HostValue result = fetch(runner.backend(), job.graph[id].type, outputs[entry->second]);
        const HostValue& witnessed = witness.known()[id].value();
        const Spread spread = spread_between(result, witnessed);
        if (spread.count > 0)
          suspects.push_back({entry->second, spread, result[spread.worst], witnessed[spread.worst]});
      }
      return !finding;
    });
  }
  return finding ? finding : beyond_noise(runner, job, std::move(suspects));
}

double largest_error() { return largest_error_seen; }

std::optional<Finding> find_nan(Runner& runner, const Job& job, std::span<const Stored> outputs) {
  Job part = job;
  part.graph.outputs.clear();
  for (size_t output = 0; output < outputs.size(); ++output) {
    const NodeId id = job.graph.outputs[output];
    const bool may_have = is_float(job.graph[id].dtype());
    if (may_have && nan_in(fetch(runner.backend(), job.graph[id].type, outputs[output])))
      part.graph.outputs.push_back(id);
  }
  if (part.graph.outputs.empty()) return std::nullopt;
  part.graph.outputs = {std::ranges::min(part.graph.outputs)};
  Witness witness(runner, part, /*remembers=*/true);
  witness.run([](NodeId /*probe*/) { return true; });
  const NodeId id = part.graph.outputs[0];
  const std::optional<HostValue>& witnessed = witness.known()[id];
  const std::optional<int64_t> element = witnessed ? nan_in(*witnessed) : std::nullopt;
  if (!element) return Finding{id, describe(job.graph, id) + "  It has a NaN that another order of sums avoids.\n"};
  Oracle oracle(part.graph, part.parameters, witness.known());
  return trace_nan(part.graph, oracle, {id, *element});
}

}  // namespace tenun::check
