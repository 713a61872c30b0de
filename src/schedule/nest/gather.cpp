#include "schedule/nest/gather.h"

#include <vector>

#include "graph/size.h"

namespace tenun {
namespace {

using kernel::Value;

/// Narrower vectors are gathered as fast as their places are examined.
constexpr int kMinLanes = 8;

class GatherWriter {
 public:
  explicit GatherWriter(const Gather& gather)
      : gather_(gather), builder_(*gather.base.builder), lanes_(gather.places.type.lanes) {}

  Value write() {
    if (lanes_ < kMinLanes) return load_each();
    if (has_small_table()) return look_up();
    const Value first = builder_.extract(gather_.places, 0);
    const Value breaks = builder_.lane_bits(unequal(gather_.places, first + lane_numbers()));
    const Value is_run = equal(breaks, literal(breaks, 0));
    const Value result = builder_.variable(zero());
    builder_.when(is_run, [&] {
      const Value start = gather_.base + builder_.cast(first, builder_.index_type());
      builder_.write(result, builder_.load(gather_.array, start, lanes_, gather_.mask));
    });
    builder_.when(~is_run, [&] { builder_.write(result, load_each()); });
    return builder_.read(result);
  }

 private:
  DType dtype() const { return builder_.array(gather_.array).dtype; }
  Value zero() { return builder_.constant({dtype(), 0}, lanes_); }
  Value lane_numbers() { return builder_.lane_numbers(gather_.places.type); }
  int64_t table_vectors() const { return ceil_div(gather_.table_size, lanes_); }

  bool has_small_table() const {
    const bool fills_register = lanes_ * size_of(dtype()) == builder_.target().vector_bytes;
    const bool can_permute = fills_register && gather_.places.dtype() == DType::I32;
    return can_permute && table_vectors() > 0 && table_vectors() <= lanes_ / 2;
  }

  /// Offsets that are widened last can use the instruction for 32 bits, which takes twice as many.
  Value load_each() {
    const Value offsets = builder_.cast(gather_.base, gather_.places.dtype()) + gather_.places;
    return builder_.load(gather_.array, builder_.cast(offsets, builder_.index_type()), lanes_, gather_.mask);
  }

  /// Loads the table into vectors, and permutes each. The higher bits of a place then choose among those.
  Value look_up() {
    const Value places = gather_.places;
    const auto number = [&](int64_t value) { return literal(places, static_cast<double>(value)); };
    std::vector<Value> choices;
    for (int64_t first = 0; first < gather_.table_size; first += lanes_) {
      const int64_t left = gather_.table_size - first;
      const Value exists = left < lanes_ ? lane_numbers() < number(left) : Value();
      const Value part = builder_.load(gather_.array, gather_.base + builder_.index(first), lanes_, exists);
      choices.push_back(builder_.extract(part, places));
    }
    for (int64_t step = 1; step < table_vectors(); step *= 2) {
      const Value is_later = unequal(places & number(step * lanes_), number(0));
      for (int64_t first = 0; first + step < table_vectors(); first += 2 * step)
        choices[first] = builder_.select(is_later, choices[first + step], choices[first]);
    }
    return gather_.mask ? builder_.select(gather_.mask, choices[0], zero()) : choices[0];
  }

  const Gather& gather_;
  kernel::Builder& builder_;
  int lanes_;
};

}  // namespace

Value write_gather(const Gather& gather) { return GatherWriter(gather).write(); }

}  // namespace tenun
