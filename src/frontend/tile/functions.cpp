#include "frontend/tile/functions.h"

#include <map>
#include <sstream>

namespace tenun::tile {
namespace {

using Table = std::multimap<std::string, Builtin, std::less<>>;

Table make_table() {
  Table table;
  for (const std::vector<Builtin>& part : {elementwise_functions(), structural_functions(), learning_functions()}) {
    for (const Builtin& builtin : part) {
      std::istringstream names{std::string(builtin.names)};
      for (std::string name; names >> name;) table.emplace(name, builtin);
    }
  }
  return table;
}

}  // namespace

const Builtin& find_function(std::string_view name, size_t operands) {
  static const Table* const table = new Table(make_table());  // Never destroyed, as threads may outlive the statics.
  const auto [first, end] = table->equal_range(name);
  if (first == end) throw UsageError("there is no function '{}'", name);
  for (auto entry = first; entry != end; ++entry) {
    if (operands >= entry->second.min_operands && operands <= entry->second.max_operands) return entry->second;
  }
  const auto& [names, least, most, apply] = first->second;
  throw UsageError("'{}' takes {} argument{}, not {}", name,
                   least == most ? text("{}", most) : text("{} to {}", least, most), most == 1 ? "" : "s", operands);
}

}  // namespace tenun::tile
