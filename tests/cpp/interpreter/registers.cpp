#include "interpreter/registers.h"

#include <algorithm>
#include <map>
#include <utility>

#include "graph/shape.h"

namespace tenun::test {
namespace {

using kernel::Opcode;
using kernel::ValueId;

std::vector<ValueId> block_ends(const kernel::Kernel& kernel) {
  std::vector<ValueId> ends(kernel.body.size());
  std::vector<ValueId> open;
  for (ValueId id = 0; id < std::ssize(kernel.body); ++id) {
    const Opcode opcode = kernel.body[id].opcode;
    if (opcode == Opcode::Loop || opcode == Opcode::If) open.push_back(id);
    if (opcode != Opcode::End) continue;
    ends[open.back()] = id;
    open.pop_back();
  }
  return ends;
}

/// For each instruction, the values that are needed no more after it. A loop needs what it uses until its end.
std::vector<std::vector<ValueId>> deaths(const kernel::Kernel& kernel, const std::vector<ValueId>& ends) {
  std::vector<ValueId> last_use(kernel.body.size());
  std::vector<ValueId> loops;
  for (ValueId id = 0; id < std::ssize(kernel.body); ++id) {
    const bool is_loop = kernel.body[id].opcode == Opcode::Loop;
    if (is_loop) loops.push_back(id);
    last_use[id] = is_loop ? ends[id] : id;
    for (const ValueId operand : kernel.body[id].operands) {
      if (operand == kernel::kNone) continue;
      const auto outermost = std::ranges::upper_bound(loops, operand);
      last_use[operand] = std::max(last_use[operand], outermost == loops.end() ? id : ends[*outermost]);
    }
    if (!loops.empty() && ends[loops.back()] == id) loops.pop_back();
  }
  std::vector<std::vector<ValueId>> dead(kernel.body.size());
  for (ValueId id = 0; id < std::ssize(kernel.body); ++id) {
    if (makes_value(kernel.body[id].opcode)) dead[last_use[id]].push_back(id);
  }
  return dead;
}

}  // namespace

Registers::Registers(const kernel::Kernel& kernel, int64_t subgroup_threads)
    : ends_(block_ends(kernel)), places_(kernel.body.size()) {
  const auto size = [&](ValueId id) {
    const kernel::Type type = kernel.body[id].type;
    if (type.fragment == kernel::Fragment::None) return kernel.threads * type.lanes;
    return ceil_div(kernel.threads, subgroup_threads) * type.rows() * type.columns();
  };
  const std::vector<std::vector<ValueId>> dead = deaths(kernel, ends_);
  std::map<int64_t, std::vector<int64_t>> free_by_size;
  int64_t total = 0;
  for (ValueId id = 0; id < std::ssize(kernel.body); ++id) {
    if (makes_value(kernel.body[id].opcode)) {
      std::vector<int64_t>& free = free_by_size[size(id)];
      if (free.empty()) free.push_back(std::exchange(total, total + size(id)));
      places_[id] = free.back();
      free.pop_back();
    }
    for (const ValueId value : dead[id]) free_by_size[size(value)].push_back(places_[value]);
  }
  elements_.resize(total + 1);
}

}  // namespace tenun::test
