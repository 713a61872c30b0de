// LU, Cholesky and substitution. Each step finishes one line, and takes multiples of it out of the lines that are left.
// It does so at once only for the next few lines, which form a *panel*. The others get the multiples of a whole panel
// in one pass, which rounds alike and stores far less.

#include <optional>
#include <set>

#include "schedule/cpu/routines/algorithms.h"

namespace tenun::cpu {
namespace {

using kernel::Builder;
using kernel::Value;
using Chunk = Lines::Chunk;
using Multiple = Lines::Multiple;
using namespace routine;

constexpr RoutineWriter::Axes kColumns{.across = kColumnAxis, .along = kRowAxis};

/// LAPACK's `info`: for each member, 1 plus the first step that failed, or 0.
class FirstFailure {
 public:
  explicit FirstFailure(RoutineWriter& writer)
      : writer_(writer),
        zero_(writer.builder().index(0)),
        info_(writer.make_list(RoutineWriter::Axes::kNone, DType::I32, false)) {
    info_.set(zero_, zero_, info_.zeros());
  }

  void note(Value step, Value fails) const {
    const Value before = info_.at(zero_, zero_).real;
    const Value is_first = fails & equal(before, literal(before, 0));
    info_.set(zero_, zero_, {where(is_first, writer_.builder().cast(next(step), DType::I32), before)});
  }

  void store() const { writer_.store(kInfo, info_, {}); }

 private:
  RoutineWriter& writer_;
  Value zero_;
  Lines info_;
};

/// Some consecutive steps. Only the last panel may have fewer than `size`.
struct Panel {
  Range steps;
  int size;

  /// Needs: the panel is whole.
  std::vector<Multiple> multiples(const std::function<Multiple(Value step)>& of_step) const {
    std::vector<Multiple> all;
    all.reserve(size);
    for (int place = 0; place < size; ++place) all.push_back(of_step(steps.from + literal(steps.from, place)));
    return all;
  }
};

void each_panel(RoutineWriter& writer, const std::function<void(const Panel&)>& body) {
  constexpr int kPanelSteps = 4;
  Builder& builder = writer.builder();
  const int size = writer.routine().limits[kStepAxis] > 2 * kPanelSteps ? kPanelSteps : 1;
  const Value count = writer.extent(kStepAxis);
  builder.loop(builder.raw(Op::Div, count + builder.index(size - 1), builder.index(size)), [&](Value number) {
    const Value from = number * builder.index(size);
    body({{from, size == 1 ? next(from) : builder.compute(Op::Min, {from + builder.index(size), count})}, size});
  });
}

/// Calls `exchange(other, mask)` for each of the candidates but `own` that is some member's I32 `choice`. The mask
/// says whose, and is absent for a single matrix.
void each_chosen(Value choice, Value own, Range candidates, const std::function<void(Value, Value)>& exchange) {
  Builder& builder = *choice.builder;
  if (choice.type.lanes == 1) {
    const Value other = builder.cast(choice, builder.index_type());
    const Value is_candidate = (candidates.from <= other) & (other < candidates.to);
    return builder.when(is_candidate & unequal(other, own), [&] { exchange(other, {}); });
  }
  each_of(candidates, [&](Value other) {
    const Value mask = equal(choice, builder.cast(other, DType::I32));
    builder.when(combine_lanes(Op::Or, mask) & unequal(other, own), [&] { exchange(other, mask); });
  });
}

/// The I32 row of the first element with the greatest 1-norm in a column, from the diagonal down. Norms are compared
/// by their bits, in which a NaN is greatest.
Value choose_pivot(Builder& builder, const Lines& a, Value column) {
  const DType bits = a.form().dtype == DType::F64 ? DType::I64 : DType::I32;
  const Value none = builder.constant(Scalar::from_integer(bits, -1), a.lanes());
  const Value greatest = builder.variable(none);
  const Value rows = builder.variable(none);
  a.each_chunk({column, a.length()}, [&](const Chunk& chunk) {
    const Value norm = builder.bitcast(one_norm(a.at(column, chunk)), bits);
    const Value wins = both(chunk.mask, builder.read(greatest) < norm);
    builder.write(greatest, where(wins, norm, builder.read(greatest)));
    builder.write(rows, where(wins, a.positions(chunk, bits), builder.read(rows)));
  });
  if (a.form().width == 1) return builder.cast(builder.read(rows), DType::I32);
  const Value is_greatest = equal(builder.read(greatest), a.combine(Op::Max, builder.read(greatest)));
  const Value never = builder.constant(Scalar::highest(DType::I32));
  return a.combine(Op::Min, where(is_greatest, builder.cast(builder.read(rows), DType::I32), never));
}

/// Brings the pivot of a column to the diagonal, and gives its I32 row.
Value exchange_for_pivot(Builder& builder, const Lines& a, Value step) {
  const Value pivot = choose_pivot(builder, a, step);
  each_chosen(pivot, step, {next(step), a.length()}, [&](Value other, Value mask) {
    builder.loop(a.count(), [&](Value column) {
      const Number own = a.at(column, step);
      const Number others = a.at(column, other);
      a.set(column, step, where(mask, others, own));
      a.set(column, other, where(mask, own, others));
    });
  });
  return pivot;
}

/// The rows that a stage of Solve takes in its steps.
struct RowOrder {
  Value count;
  bool is_backward;

  RowOrder(Value rows, int64_t stage) : count(rows), is_backward((stage & kBackward) != 0) {}
  Value operator()(Value step) const { return is_backward ? count - next(step) : step; }
  Range operator()(Range steps) const { return is_backward ? Range{count - steps.to, count - steps.from} : steps; }
};

void exchange_rows(Builder& builder, const Lines& pivots, int64_t stage, const Lines& x) {
  const Value zero = builder.index(0);
  builder.loop(pivots.length(), [&](Value step) {
    const Value row = RowOrder(pivots.length(), stage)(step);
    const Value pivot = pivots.at(zero, row).real;
    each_chosen(pivot - literal(pivot, 1), row, {zero, x.count()}, [&](Value other, Value mask) {
      x.each_chunk({zero, x.length()}, [&](const Chunk& chunk) {
        const Number own = x.at(row, chunk);
        const Number others = x.at(other, chunk);
        x.set(row, chunk, where(mask, others, own));
        x.set(other, chunk, where(mask, own, others));
      });
    });
  });
}

/// One stage of Solve with a triangle. The lines of `x` are its rows.
class Substitution {
 public:
  /// The matrix has its lines along `axes`. Without a `copy`, it is read where it lies, and `x` has one side.
  Substitution(RoutineWriter& writer, RoutineWriter::Axes axes, const std::optional<Lines>& copy, int64_t stage,
               const Lines& x)
      : writer_(writer),
        builder_(writer.builder()),
        axes_(axes),
        copy_(copy),
        stage_(stage),
        x_(x),
        rows_(x.count(), stage),
        zero_(builder_.index(0)) {}

  void run() const {
    each_panel(writer_, [&](const Panel& panel) {
      const bool reads_rows = !copy_ && !has_columns();
      if (reads_rows) collect_for_one_side(panel);
      finish(panel);
      if (reads_rows) return;
      builder_.when(panel.steps.to < x_.count(), [&] { copy_ ? pass_on(panel) : pass_on_for_one_side(panel); });
    });
  }

 private:
  bool is_adjoint() const { return (stage_ & kOfAdjoint) != 0; }
  /// Whether the matrix's lines are the triangle's columns.
  bool has_columns() const { return (axes_.along == kRowAxis) != is_adjoint(); }
  Number of_triangle(const Number& stored) const { return is_adjoint() ? conjugate(stored) : stored; }

  Number element(Value row, Value column) const {
    const Value line = has_columns() ? column : row;
    const Value position = has_columns() ? row : column;
    return of_triangle(copy_ ? copy_->at(line, position) : writer_.read_element(axes_, line, position));
  }

  /// The sides do not mix, so those past the end need no mask.
  void each_chunk(const std::function<void(const Chunk&)>& body) const {
    x_.each_chunk({zero_, x_.length()}, [&](const Chunk& chunk) { body({chunk.first}); });
  }

  Multiple multiple(Value step, const Chunk& chunk) const {
    return {x_.at(rows_(step), chunk), [this, step](Value row) { return element(row, rows_(step)); }};
  }

  /// A panel that is not whole repeats its last row.
  std::vector<Value> rows_of(const Panel& panel) const {
    std::vector<Value> rows(panel.size);
    const Value last = panel.steps.to - builder_.index(1);
    for (int place = 0; place < panel.size; ++place)
      rows[place] = rows_(builder_.compute(Op::Min, {panel.steps.from + builder_.index(place), last}));
    return rows;
  }

  /// Solves for the panel's rows, once the shares of all earlier ones are out of them.
  void finish(const Panel& panel) const {
    each_of(panel.steps, [&](Value step) {
      const Value row = rows_(step);
      each_chunk([&](const Chunk& chunk) {
        if ((stage_ & kUnitDiagonal) == 0) x_.set(row, chunk, x_.at(row, chunk) / element(row, row));
        x_.subtract(rows_({next(step), panel.steps.to}), chunk, {multiple(step, chunk)});
      });
    });
  }

  /// Takes the panel's shares out of the later rows.
  void pass_on(const Panel& panel) const {
    each_chunk([&](const Chunk& chunk) {
      x_.subtract(rows_({panel.steps.to, x_.count()}), chunk,
                  panel.multiples([&](Value step) { return multiple(step, chunk); }));
    });
  }

  /// The same, in vectors along the triangle's columns.
  void pass_on_for_one_side(const Panel& panel) const {
    const Lines side = x_.joined(writer_.lanes());
    const std::vector<Value> columns = rows_of(panel);
    std::vector<Number> solved(panel.size);
    std::ranges::transform(columns, solved.begin(), [&](Value column) { return side.at(zero_, column); });
    side.each_chunk(rows_({panel.steps.to, x_.count()}), [&](const Chunk& chunk) {
      writer_.read_chunks(axes_, columns, chunk.first, [&](const std::vector<Number>& stored) {
        const Number before = side.at(zero_, chunk);
        Number after = before;
        for (int place = 0; place < panel.size; ++place)
          after = multiply_add(-solved[place], of_triangle(stored[place]), after);
        side.set(zero_, chunk, where(chunk.mask, after, before));
      });
    });
  }

  /// Takes the shares of the earlier rows out of the panel's, in vectors along the triangle's rows.
  void collect_for_one_side(const Panel& panel) const {
    const Lines side = x_.joined(writer_.lanes());
    const std::vector<Value> rows = rows_of(panel);
    std::vector<Number> shares(panel.size);
    for (Number& share : shares) share = make_variable(side.zeros());
    side.each_chunk(rows_({zero_, panel.steps.from}), [&](const Chunk& chunk) {
      writer_.read_chunks(axes_, rows, chunk.first, [&](const std::vector<Number>& stored) {
        const Number solved = side.at(zero_, chunk);
        for (int place = 0; place < panel.size; ++place) {
          const Number before = read(shares[place]);
          write(shares[place], where(chunk.mask, multiply_add(of_triangle(stored[place]), solved, before), before));
        }
      });
    });
    // All are read first, as a row may be repeated.
    std::vector<Number> rests(panel.size);
    for (int place = 0; place < panel.size; ++place)
      rests[place] = side.at(zero_, rows[place]) - side.sum(read(shares[place]));
    for (int place = 0; place < panel.size; ++place) side.set(zero_, rows[place], rests[place]);
  }

  RoutineWriter& writer_;
  Builder& builder_;
  RoutineWriter::Axes axes_;
  const std::optional<Lines>& copy_;
  int64_t stage_;
  const Lines& x_;
  RowOrder rows_;
  Value zero_;
};

/// The part of the matrix that the stages of Solve read.
RoutineWriter::Part part_for(const std::vector<int64_t>& stages) {
  std::set<bool> reads_upper;
  for (const int64_t stage : stages) {
    if ((stage & kExchanges) == 0) reads_upper.insert(((stage & kBackward) != 0) != ((stage & kOfAdjoint) != 0));
  }
  if (reads_upper.size() != 1) return RoutineWriter::Part::Whole;
  return reads_upper.contains(true) ? RoutineWriter::Part::Upper : RoutineWriter::Part::Lower;
}

}  // namespace

void factor_lu(RoutineWriter& writer) {
  Builder& builder = writer.builder();
  const Lines a = writer.load(kMatrix, kColumns);
  const Lines pivots = writer.make_list(kStepAxis, DType::I32, false);
  const FirstFailure info(writer);
  const auto multiple = [&](Value step, const Chunk& chunk) {
    return Multiple{a.at(step, chunk), [&a, step](Value column) { return a.at(column, step); }};
  };
  each_panel(writer, [&](const Panel& panel) {
    const Value end = panel.steps.to;
    each_of(panel.steps, [&](Value step) {
      pivots.set(builder.index(0), step, {next(exchange_for_pivot(builder, a, step))});
      const Number diagonal = a.at(step, step);
      info.note(step, ~is_nonzero(diagonal));
      a.each_chunk({next(step), a.length()}, [&](const Chunk& chunk) {
        const Number before = a.at(step, chunk);
        a.set(step, chunk, where(both(chunk.mask, is_nonzero(diagonal)), before / diagonal, before));
        a.subtract({next(step), end}, chunk, {multiple(step, chunk)});
      });
    });
    // The panel's rows of U come first, as they are the factors for the rows below.
    const Range right{end, a.count()};
    each_of({panel.steps.from, end - builder.index(1)}, [&](Value step) {
      a.each_chunk({next(step), end}, [&](const Chunk& chunk) { a.subtract(right, chunk, {multiple(step, chunk)}); });
    });
    builder.when(end < pivots.length(), [&] {
      a.each_chunk({end, a.length()}, [&](const Chunk& chunk) {
        a.subtract(right, chunk, panel.multiples([&](Value step) { return multiple(step, chunk); }));
      });
    });
  });
  writer.store(kMatrix, a, kColumns);
  writer.store(kVector, pivots, {.along = kStepAxis});
  info.store();
}

// What lies above the diagonal is updated along with the rest, but is never read, and is cleared when its column ends.
void factor_cholesky(RoutineWriter& writer) {
  Builder& builder = writer.builder();
  const Lines a = writer.load(kMatrix, kColumns, RoutineWriter::Part::Lower);
  const FirstFailure info(writer);
  const auto multiple = [&](Value step, const Chunk& chunk) {
    return Multiple{a.at(step, chunk), [&a, step](Value column) { return conjugate(a.at(step, column)); }};
  };
  const auto subtract = [&](Range columns, const Chunk& chunk, const std::vector<Multiple>& multiples) {
    const Value past_diagonal = chunk.first + builder.index(a.form().width);
    a.subtract({columns.from, builder.compute(Op::Min, {columns.to, past_diagonal})}, {chunk.first}, multiples);
  };
  each_panel(writer, [&](const Panel& panel) {
    each_of(panel.steps, [&](Value step) {
      const Value root = builder.compute(Op::Sqrt, {a.at(step, step).real});
      info.note(step, ~(root > literal(root, 0)));
      a.each_chunk({next(step), a.length()}, [&](const Chunk& chunk) {
        a.set(step, chunk, a.at(step, chunk) / Number{root});
        subtract({next(step), panel.steps.to}, chunk, {multiple(step, chunk)});
      });
      a.each_chunk({builder.index(0), next(step)}, [&](const Chunk& chunk) {
        const Value is_diagonal = equal(a.positions(chunk, DType::I32), builder.cast(step, DType::I32));
        const Number finished = where(is_diagonal, number_like(a.zeros(), root), a.zeros());
        a.set(step, chunk, where(chunk.mask, finished, a.at(step, chunk)));
      });
    });
    const Range rest{panel.steps.to, a.count()};
    builder.when(rest.from < rest.to, [&] {
      a.each_chunk(rest, [&](const Chunk& chunk) {
        subtract(rest, chunk, panel.multiples([&](Value step) { return multiple(step, chunk); }));
      });
    });
  });
  writer.store(kMatrix, a, kColumns);
  info.store();
}

void solve_in_stages(RoutineWriter& writer) {
  constexpr RoutineWriter::Axes kRowsOfSides{.across = kRowAxis, .along = kSideAxis};
  const Lines x = writer.load(kSides, kRowsOfSides);
  const std::optional<Lines> pivots = writer.has(kVector) ? std::optional(writer.load_list(kVector)) : std::nullopt;
  // The matrix is read in the order in which it lies.
  const bool has_columns = writer.has(kMatrix) && writer.lies_along(kMatrix, kColumns);
  const RoutineWriter::Axes axes =
      has_columns ? kColumns : RoutineWriter::Axes{.across = kRowAxis, .along = kColumnAxis};
  std::optional<Lines> copy;
  if (writer.has(kMatrix) && !writer.has_one_long_side())
    copy.emplace(writer.load(kMatrix, axes, part_for(writer.routine().options)));
  for (const int64_t stage : writer.routine().options) {
    if ((stage & kExchanges) != 0) {
      exchange_rows(writer.builder(), pivots.value(), stage, x);
    } else {
      Substitution(writer, axes, copy, stage, x).run();
    }
  }
  writer.store(kSides, x, kRowsOfSides);
}

}  // namespace tenun::cpu
