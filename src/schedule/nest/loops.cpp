#include "schedule/nest/loops.h"

#include <algorithm>
#include <numeric>

#include "platform/error.h"
#include "schedule/nest/accesses.h"
#include "schedule/nest/gather.h"

namespace tenun {

using kernel::Value;

LoopWriter::LoopWriter(const Nest& nest, const Target& target)
    : nest_(nest), builder_(target, target.is_gpu() && fits_32_bits(nest) ? DType::I32 : DType::I64) {
  for (const kernel::Array& array : nest.arrays) builder_.add_array({array.space, array.dtype});
}

Index LoopWriter::bind(Value value, int64_t extent) {
  value = builder_.cast(value, builder_.index_type());
  if (const auto known = builder_.as_constant(value)) return known->to_integer();
  // A value keeps its variable, so that equal indices are seen to be equal.
  auto found = std::ranges::find(variables_, value.id, &Value::id);
  if (found == variables_.end()) found = variables_.insert(found, value);
  return Index::variable(static_cast<int>(found - variables_.begin()), extent);
}

Value LoopWriter::value_of(const Index& index) {
  // Outer loops' variables come first and the constant last, so that prefixes are hoisted and shared. A GPU's threads
  // mostly agree in what a loop adds, and then compute it once, so there each loop's terms are summed apart.
  std::map<size_t, Value> sums_by_loop;
  for (const auto& [atom, coefficient] : index.summands()) {
    Value part;
    if (atom.dividend) {
      const int64_t lift = std::max<int64_t>(ceil_div(-atom.dividend->range().first, atom.bound), 0);
      const DType natural = builder_.index_type() == DType::I32 ? DType::U32 : DType::U64;
      const Value dividend = builder_.bitcast(value_of(*atom.dividend + lift * atom.bound), natural);
      const Value divisor = builder_.constant(Scalar::from_integer(natural, atom.bound));
      part = builder_.bitcast(builder_.raw(Op::Div, dividend, divisor), builder_.index_type()) - builder_.index(lift);
    } else {
      part = variables_[atom.variable];
    }
    const size_t loop = builder_.target().is_gpu() ? builder_.depth(part) : 0;
    Value& terms = sums_by_loop.try_emplace(loop, builder_.index(0)).first->second;
    terms = terms + part * builder_.index(coefficient);
  }
  Value sum = builder_.index(0);
  for (const auto& [loop, terms] : sums_by_loop) sum = sum + terms;
  const Value constant = builder_.index(index.constant());
  // The order tells a GPU's emitter whether it may add the two to a pointer in turn: see `kernel::displacement`.
  const bool is_displacement = !builder_.target().is_gpu() || index.range().first >= index.constant();
  return is_displacement ? sum + constant : constant + sum;
}

Index LoopWriter::use_lanes(int lanes) {
  const Index lane = bind(builder_.lane_numbers({builder_.index_type(), lanes}), lanes);
  lane_ = lanes > 1 ? lane.summands()[0].atom.variable : -1;
  return lane;
}

Index LoopWriter::in_lane(const Index& index, int lane) const {
  return index.substitute([&](const Index::Atom& atom) {
    return atom.variable == lane_ ? Index(lane) : Index::variable(atom.variable, atom.bound);
  });
}

std::optional<LoopWriter::Strided> LoopWriter::as_strided(const Index& index) {
  int64_t stride = 0;
  if (lane_ >= 0) {
    if (index.divides(lane_)) return std::nullopt;
    stride = index.coefficient(lane_);
  }
  const Value first = value_of(stride == 0 ? index : in_lane(index, 0));
  if (first.type.lanes > 1) return std::nullopt;
  return Strided{first, stride};
}

Value LoopWriter::value_of(const Index& index, DType dtype) {
  const std::optional<Strided> strided = as_strided(index);
  if (!strided) return builder_.cast(value_of(index), dtype);
  const Value first = builder_.cast(strided->first, dtype);
  if (strided->stride == 0) return first;
  const Value lanes = builder_.lane_numbers({dtype, variables_[lane_].type.lanes});
  return first + lanes * builder_.constant(Scalar::from_integer(dtype, strided->stride));
}

Value LoopWriter::extent(int axis) {
  Site site = origin();
  return nest_.axes[axis].varies() ? evaluate(nest_.axes[axis].size, site) : builder_.index(nest_.axes[axis].extent);
}

Value LoopWriter::tiles_along(int axis, int64_t size) {
  if (size >= nest_.axes[axis].extent) return builder_.index(1);
  return builder_.raw(Op::Div, extent(axis) + builder_.index(size - 1), builder_.index(size));
}

Value LoopWriter::tile_count(const std::vector<int>& axes, const Shape& sizes) {
  Value count = builder_.index(1);
  for (size_t place = 0; place < axes.size(); ++place) count = count * tiles_along(axes[place], sizes[place]);
  return count;
}

int64_t LoopWriter::each_tile(const std::vector<int>& axes, const Shape& sizes,
                              const std::function<void(Value)>& body) {
  const Value count = tile_count(axes, sizes);
  if (const auto known = builder_.as_constant(count)) {
    body(builder_.task());
    return known->to_integer();
  }
  const int64_t tasks = 4 * builder_.target().threads;
  each_of_share(count, tasks, body);
  return tasks;
}

void LoopWriter::each_of_share(Value count, int64_t tasks, const std::function<void(Value)>& body) {
  const auto start = [&](Value task) {
    return builder_.raw(Op::Div, task * count + builder_.index(tasks - 1), builder_.index(tasks));
  };
  const Value first = start(builder_.task());
  builder_.loop(start(builder_.task() + builder_.index(1)) - first, [&](Value step) { body(first + step); });
}

std::vector<Span> LoopWriter::tile(const std::vector<int>& axes, const Shape& sizes, Value number) {
  Shape counts = extents_of(nest_, axes);
  for (size_t place = 0; place < axes.size(); ++place) counts[place] = ceil_div(counts[place], sizes[place]);
  Position tiles(axes.size());
  if (builder_.as_constant(tile_count(axes, sizes))) {
    tiles = unflatten(bind(number, element_count(counts)), counts, row_major(counts.size()));
  } else {
    for (size_t place = axes.size(); place-- > 0;) {
      const Value count = tiles_along(axes[place], sizes[place]);
      const Value outer = builder_.raw(Op::Div, number, count);
      tiles[place] = bind(number - outer * count, counts[place]);
      number = outer;
    }
  }
  std::vector<Span> spans;
  for (size_t place = 0; place < axes.size(); ++place) {
    const Index origin = counts[place] == 1 ? Index() : bind(value_of(tiles[place]), counts[place]) * sizes[place];
    spans.push_back({axes[place], origin, std::min(sizes[place], nest_.axes[axes[place]].extent)});
  }
  return spans;
}

Value LoopWriter::length(const Span& span) {
  const Axis& axis = nest_.axes[span.axis];
  if (!axis.varies() && span.origin.range().second + span.size <= axis.extent) return builder_.index(span.size);
  return builder_.compute(Op::Min, {builder_.index(span.size), extent(span.axis) - value_of(span.origin)});
}

void LoopWriter::sweep(std::span<const Span> spans, std::vector<Site> base, const Body& body) {
  if (spans.empty()) return body(base);
  const Span& span = spans.front();
  const int outer_lane = lane_;
  const Index lane = span.lanes > 1 ? use_lanes(span.lanes) : Index();
  const auto descend = [&](const Index& first, int64_t unroll, Value mask) {
    std::vector<Site> sites;
    for (const Site& outer : base) {
      for (int64_t step = 0; step < unroll; ++step) {
        sites.push_back({outer.position, std::max(outer.lanes, span.lanes), both(outer.mask, mask)});
        sites.back().position[span.axis] = span.origin + first + step * span.lanes + lane;
      }
    }
    sweep(spans.subspan(1), std::move(sites), body);
  };
  const int64_t stride = span.lanes * span.unroll;
  const Value count = length(span);
  builder_.loop(builder_.raw(Op::Div, count, builder_.index(stride)),
                [&](Value step) { descend(bind(step, span.size / stride) * stride, span.unroll, {}); });
  const Axis& axis = nest_.axes[span.axis];
  if (span.lanes == 1 && !axis.varies() && axis.extent % stride != 0) {
    const Value done = builder_.raw(Op::Div, count, builder_.index(stride)) * builder_.index(stride);
    builder_.loop(count - done, [&](Value step) { descend(bind(done + step, span.size), 1, {}); });
  }
  if (axis.factor() % span.lanes != 0) {
    const Value lanes = builder_.lane_numbers({DType::I32, span.lanes});
    const Value whole = builder_.raw(Op::Div, count, builder_.index(span.lanes));
    builder_.when(unequal(whole * builder_.index(span.lanes), count), [&] {
      const Index first = bind(whole, ceil_div(span.size, span.lanes)) * span.lanes;
      const Value left =
          axis.varies() ? count - whole * builder_.index(span.lanes) : builder_.index(axis.extent % span.lanes);
      descend(first, 1, lanes < builder_.cast(left, DType::I32));
    });
  }
  lane_ = outer_lane;
}

Index LoopWriter::at(const Index& index, Site& site) {
  return index.substitute([&](const Index::Atom& atom) {
    if (atom.variable < kTermVariables) return site.position[atom.variable];
    return bind(evaluate(atom.variable - kTermVariables, site), atom.bound);
  });
}

Value LoopWriter::holds(const std::vector<BoundsCheck>& bounds, Site& site, Value condition) {
  Value all = condition;
  for (const BoundsCheck& check : bounds) {
    const Index index = at(check.index, site);
    const auto [least, greatest] = index.range();
    if (least >= 0 && greatest < check.extent) continue;
    if (greatest < 0 || least >= check.extent) return builder_.constant({DType::Bool, 0});
    const bool narrow =
        lane_ >= 0 && index.depends_on(lane_) && std::max({-least, greatest, check.extent}) <= INT32_MAX;
    // A negative index is a large unsigned one, so one comparison tests both ends.
    const DType dtype = narrow || builder_.index_type() == DType::I32 ? DType::U32 : DType::U64;
    const Value position = value_of(index, dtype);
    const Value extent = builder_.constant(Scalar::from_integer(dtype, check.extent));
    // A GPU would combine the conditions once for each lane.
    const bool joins_lanes = builder_.target().is_gpu() && all && all.type.lanes < position.type.lanes;
    all = joins_lanes ? position < builder_.select(all, extent, builder_.constant({dtype, 0}))
                      : both(all, position < extent);
  }
  return all;
}

bool LoopWriter::moves_as_vector(int array, const Index& index, const Site& site, Value mask) const {
  const Target& target = builder_.target();
  if (!target.is_gpu() || site.lanes == 1) return true;
  return mask.type.lanes == 1 && is_aligned(index, lane_, site.lanes) &&
         site.lanes * size_of(nest_.arrays[array].dtype) <= target.vector_bytes;
}

Value LoopWriter::gather(int array, const Index& index, const Site& site, Value check) {
  const Value mask = both(check, site.mask);
  if (builder_.target().is_gpu()) return builder_.load(array, value_of(index), site.lanes, mask);
  const Index base = index.substitute([&](const Index::Atom& atom) {
    return variables_[atom.variable].type.lanes > 1 ? Index() : Index::variable(atom.variable, atom.bound);
  });
  const Index places = index - base;
  const auto is_narrow = [](const Index& each) {
    const auto [least, greatest] = each.range();
    return std::max(-least, greatest) < INT32_MAX / 2;
  };
  const DType dtype = is_narrow(index) && is_narrow(places) ? DType::I32 : builder_.index_type();
  Gather gather{array, value_of(base), builder_.splat(builder_.cast(value_of(places), dtype), site.lanes), mask};
  // Other tasks may be writing to the rest of an output.
  const bool is_input = builder_.array(array).space == kernel::Space::Input;
  if (is_input && !check && !nest_.has_runtime_sizes && places.summands().size() == 1) {
    // A lone variable comes from data, and is safe at every value below its bound.
    const Index::Atom& atom = places.summands()[0].atom;
    if (!atom.dividend && places == Index::variable(atom.variable, atom.bound)) gather.table_size = atom.bound;
  }
  return write_gather(gather);
}

Value LoopWriter::reversed(Value vector) {
  if (vector.type.lanes == 1) return vector;
  std::vector<int> lanes = row_major(vector.type.lanes);
  std::ranges::reverse(lanes);
  return builder_.shuffle(vector, vector, lanes);
}

/// Every second element, from two vectors. They overlap by one element, so that nothing past the last lane is touched.
Value LoopWriter::load_alternate(int array, Value first, int lanes, Value mask) {
  const auto half = [&](int start) {
    Value wanted = mask;
    if (mask.type.lanes > 1) {
      std::vector<int> owners(lanes);
      for (int lane = 0; lane < lanes; ++lane) owners[lane] = (start + lane) % 2 == 0 ? (start + lane) / 2 : lanes;
      wanted = builder_.shuffle(mask, builder_.constant({DType::Bool, 0}, lanes), owners);
    }
    return builder_.load(array, first + builder_.index(start), lanes, wanted);
  };
  std::vector<int> picks(lanes);
  for (int lane = 0; lane < lanes; ++lane) picks[lane] = 2 * lane + (2 * lane < lanes ? 0 : 1);
  const Value lower = half(0);
  return builder_.shuffle(lower, half(lanes - 1), picks);
}

Value LoopWriter::load(int array, const Index& index, const Site& site, Value check) {
  const Value mask = both(check, site.mask);
  const std::optional<Strided> strided = as_strided(index);
  if (!strided) return gather(array, index, site, check);
  const auto [first, stride] = *strided;
  if (stride == 0 && check.type.lanes == 1) return builder_.load(array, first, 1, check);
  if (stride == 1 && moves_as_vector(array, index, site, mask)) return builder_.load(array, first, site.lanes, mask);
  if (stride == 2 && !builder_.target().is_gpu()) return load_alternate(array, first, site.lanes, mask);
  if (stride == -1 && !builder_.target().is_gpu()) {
    return reversed(builder_.load(array, first - builder_.index(site.lanes - 1), site.lanes, reversed(mask)));
  }
  if (mask.type.lanes > 1 || builder_.target().is_gpu())
    return builder_.load(array, builder_.splat(value_of(index, builder_.index_type()), site.lanes), site.lanes, mask);
  // Broadcast loads and blends beat a gather instruction.
  const auto element = [&](int lane) {
    return builder_.splat(builder_.load(array, first + builder_.index(lane * stride), 1, mask), site.lanes);
  };
  Value vector = element(0);
  for (int lane = 1; lane < site.lanes; ++lane) {
    std::vector<int> blend = row_major(site.lanes);
    blend[lane] += site.lanes;
    vector = builder_.shuffle(vector, element(lane), blend);
  }
  return vector;
}

void LoopWriter::store(int array, const Index& index, Value value, const Site& site, Value check) {
  const std::optional<Strided> strided = as_strided(index);
  const Value mask = both(check, site.mask);
  const bool consecutive =
      strided && (strided->stride == 1 || site.lanes == 1) && moves_as_vector(array, index, site, mask);
  builder_.store(array, consecutive ? strided->first : builder_.splat(value_of(index), site.lanes),
                 builder_.splat(value, site.lanes), mask);
}

Value LoopWriter::evaluate(TermId id, Site& site) {
  if (const auto found = site.values.find(id); found != site.values.end()) return found->second;
  const Term& term = nest_.terms[id];
  Value value;
  switch (term.kind) {
    case Term::Kind::Constant: value = builder_.constant({term.dtype, term.bits}); break;
    case Term::Kind::Position: value = value_of(at(term.index, site), term.dtype); break;
    case Term::Kind::InBounds: value = both(holds(term.bounds, site), builder_.constant({DType::Bool, 1})); break;
    case Term::Kind::Load: {
      const Value check = holds(term.bounds, site);
      value = load(term.source, at(term.index, site), site, check);
      break;
    }
    case Term::Kind::Compute: {
      std::vector<Value> operands;
      operands.reserve(term.operands.size());
      for (const TermId operand : term.operands) operands.push_back(evaluate(operand, site));
      value = builder_.compute(term.op, operands, term.dtype);
      break;
    }
    case Term::Kind::Reduced: throw InternalError("a schedule reads reduction {} before it has run", term.source);
  }
  return site.values[id] = value;
}

Value LoopWriter::condition_of(const Store& store, Site& site) {
  return store.condition == kNoTerm ? Value() : evaluate(store.condition, site);
}

void LoopWriter::store(const Store& store, Value value, Site& site) {
  const Value check = condition_of(store, site);
  this->store(store.array, at(store.index, site), value, site, check);
}

void LoopWriter::finish_point(Site& site) {
  for (const Store& each : nest_.stores) evaluate(each.value, site);
  for (const Store& each : nest_.stores) store(each, site.values[each.value], site);
}

bool LoopWriter::can_skip(const std::vector<int>& axes) const {
  const std::vector<TermId> conditions = store_conditions(nest_);
  return !conditions.empty() && !varies(nest_, conditions, axes);
}

Value LoopWriter::is_stored(Site site) {
  Value any = builder_.constant({DType::Bool, 0});
  for (const TermId condition : store_conditions(nest_)) any = any | evaluate(condition, site);
  return any;
}

void LoopWriter::when_stored(std::vector<Span> spans, const std::function<void()>& body) {
  std::erase_if(spans, [&](const Span& span) { return can_skip({span.axis}); });
  const Value any = builder_.variable(builder_.constant({DType::Bool, 0}));
  sweep(spans, {origin()},
        [&](std::vector<Site>& sites) { builder_.write(any, builder_.read(any) | is_stored(sites[0])); });
  builder_.when(builder_.read(any), body);
}

Shape fit_tile(const Shape& extents, const Shape& grains, int64_t points) {
  Shape sizes = grains;
  int64_t room = std::max<int64_t>(points / element_count(grains), 1);
  for (size_t place = extents.size(); place-- > 0;) {
    const int64_t units = ceil_div(extents[place], grains[place]);
    sizes[place] *= ceil_div(units, ceil_div(units, room));
    if (units > room) break;
    room /= units;
  }
  return sizes;
}

int64_t tile_count(const Shape& extents, const Shape& sizes) {
  int64_t count = 1;
  for (size_t axis = 0; axis < extents.size(); ++axis) count *= ceil_div(extents[axis], sizes[axis]);
  return count;
}

}  // namespace tenun
