#include "schedule/gpu/block_sums.h"

#include <algorithm>

namespace tenun::gpu {

using kernel::Fragment;
using kernel::Value;

BlockSums::BlockSums(LoopWriter& writer, const Tiling& tiling, const std::vector<DType>& dtypes)
    : writer_(writer), builder_(writer.builder()), tiling_(tiling), lanes_(static_cast<int>(tiling.own_width)) {
  const Index thread = writer.bind(builder_.thread(), tiling.threads());
  const int64_t rows = tiling.height / tiling.own_height;
  const int64_t columns = tiling.width / tiling.own_width;
  if (!tiling.uses_fragments() && rows >= 4 && columns >= 8) {
    // Shared memory serves threads together that read the same vector, if they are among the same four. So four
    // neighbours make a square, and 32 a patch of 4 by 8.
    const Position parts = digits(writer, thread, {rows / 4, columns / 8, 2, 8, 2});
    owner_row_ = parts[0] * 4 + parts[2] * 2 + parts[4];
    owner_column_ = parts[1] * 8 + parts[3];
  } else {
    const Position parts = digits(writer, thread, {rows, columns, tiling.team});
    owner_row_ = parts[0];
    owner_column_ = parts[1];
    member_ = parts[2];
  }
  for (const DType dtype : dtypes) lanes_ = std::min(lanes_, builder_.target().lanes(dtype));
  // A fragment has a vector of sums for each thread.
  if (tiling.uses_fragments()) lanes_ = std::min(lanes_, static_cast<int>(tiling.unit.m * tiling.unit.n / tiling.team));
  const int64_t count =
      tiling.own_height * tiling.own_width / (tiling.uses_fragments() ? tiling.unit.m * tiling.unit.n : lanes_);
  for (const DType dtype : dtypes) {
    const Value zero =
        tiling.uses_fragments() ? builder_.zero_fragment(tiling.unit) : builder_.constant({dtype, 0}, lanes_);
    std::generate_n(std::back_inserter(sums_.emplace_back()), count, [&] { return builder_.variable(zero); });
  }
}

void BlockSums::multiply_all(size_t matmul, Panel& left, Panel& right, int64_t unroll) {
  const int64_t blocks = left.block_count();
  const auto both_panels = [&](void (Panel::*step)(const Index&), const Index& block) {
    (left.*step)(block);
    (right.*step)(block);
  };
  const int64_t ahead = std::max<int64_t>(left.shared().blocks - 1, 1);
  const auto await_all_but = [&](int64_t pending_blocks) {
    if (left.is_async() || right.is_async()) builder_.await_copies(pending_blocks);
  };
  for (int64_t block = 0; block < ahead; ++block) {
    if (block > 0) await_all_but(block);
    both_panels(&Panel::fetch, block);
    both_panels(&Panel::deposit, block);
  }
  builder_.loop(builder_.index(blocks), [&](Value counter) {
    await_all_but(ahead - 1);
    builder_.barrier();
    const Index following = writer_.bind(counter + builder_.index(ahead), blocks + ahead);
    if (blocks > 1) both_panels(&Panel::fetch, following);
    multiply(matmul, left.shared(), right.shared(), writer_.bind(counter, blocks), unroll);
    if (blocks > 1) both_panels(&Panel::deposit, following);
  });
}

void BlockSums::multiply(size_t matmul, const SharedBlocks& left, const SharedBlocks& right, const Index& block,
                         int64_t unroll) {
  if (tiling_.uses_fragments()) {
    for (int64_t step = 0; step < tiling_.depth; step += tiling_.unit.k)
      multiply_fragments(matmul, left, right, block, step);
    return;
  }
  const int64_t iterations = tiling_.depth / unroll;
  builder_.loop(builder_.index(iterations), [&](Value counter) {
    for (int64_t turn = 0; turn < unroll; ++turn) {
      multiply_step(matmul, left, right, block, writer_.bind(counter, iterations) * unroll + turn);
    }
  });
}

// A thread's rows and columns come in vectors, which alternate with those of the other threads.
Index BlockSums::own_row(const Index& row) {
  const Position parts = digits(writer_, row, {tiling_.own_height / row_lanes(), row_lanes()});
  return (parts[0] * (tiling_.height / tiling_.own_height) + owner_row_) * row_lanes() + parts[1];
}

Index BlockSums::own_column(int64_t vector) const {
  return (owner_column_ + vector * (tiling_.width / tiling_.own_width)) * lanes_;
}

void BlockSums::multiply_step(size_t matmul, const SharedBlocks& left, const SharedBlocks& right, const Index& block,
                              const Index& step) {
  const auto load = [&](const SharedBlocks& factor, const Index& place, int lanes) {
    return builder_.load(factor.array, writer_.value_of(factor.offset(block, place, step)), lanes);
  };
  std::vector<Value> columns;
  for (int64_t vector = 0; vector < vectors(); ++vector) columns.push_back(load(right, own_column(vector), lanes_));
  Value rows;
  for (int64_t row = 0; row < tiling_.own_height; ++row) {
    const auto lane = static_cast<int>(row % row_lanes());
    if (lane == 0) rows = load(left, own_row(row), row_lanes());
    for (int64_t vector = 0; vector < vectors(); ++vector) {
      const Value sum = sums_[matmul][row * vectors() + vector];
      builder_.write(sum, builder_.fma(builder_.extract(rows, lane), columns[vector], builder_.read(sum)));
    }
  }
}

void BlockSums::multiply_fragments(size_t matmul, const SharedBlocks& left, const SharedBlocks& right,
                                   const Index& block, int64_t step) {
  const auto load = [&](const SharedBlocks& factor, const Index& place, Fragment fragment) {
    return builder_.load_fragment(factor.array, writer_.value_of(factor.offset(block, place, step)), factor.stride,
                                  tiling_.unit, fragment);
  };
  std::vector<Value> columns;
  for (int64_t column = 0; column < tiling_.own_width; column += tiling_.unit.n) {
    columns.push_back(load(right, owner_column_ * tiling_.own_width + column,
                           right.depth_inner ? Fragment::RightTransposed : Fragment::Right));
  }
  auto sum = sums_[matmul].begin();
  for (int64_t row = 0; row < tiling_.own_height; row += tiling_.unit.m) {
    const Value rows =
        load(left, owner_row_ * tiling_.own_height + row, left.depth_inner ? Fragment::Left : Fragment::LeftTransposed);
    for (const Value column : columns) {
      builder_.write(*sum, builder_.fragment_fma(rows, column, builder_.read(*sum)));
      ++sum;
    }
  }
}

void BlockSums::scale_rows(const std::function<Value(const Index&)>& factor) {
  for (int64_t row = 0; row < tiling_.own_height; ++row) {
    const Value scale = factor(own_row(row));
    for (const std::vector<Value>& sums : sums_) {
      for (const Value sum : std::span(sums).subspan(row * vectors(), vectors()))
        builder_.write(sum, builder_.read(sum) * scale);
    }
  }
}

void BlockSums::visit(bool long_visit, const Visit& each) {
  if (tiling_.uses_fragments()) return visit_fragments(each);
  const auto visit_row = [&](const Index& row, int64_t held_at) {
    for (int64_t vector = 0; vector < vectors(); ++vector) {
      std::vector<Value> values;
      values.reserve(sums_.size());
      for (const std::vector<Value>& sums : sums_) values.push_back(builder_.read(sums[held_at * vectors() + vector]));
      each(own_row(row), own_column(vector), values);
    }
  };
  if (!long_visit) {
    for (int64_t row = 0; row < tiling_.own_height; ++row) visit_row(row, row);
    return;
  }
  // Registers cannot be indexed, so the rows move up one place in each iteration.
  builder_.loop(builder_.index(tiling_.own_height), [&](Value row) {
    visit_row(writer_.bind(row, tiling_.own_height), 0);
    for (const std::vector<Value>& sums : sums_) {
      for (size_t place = vectors(); place < sums.size(); ++place)
        builder_.write(sums[place - vectors()], builder_.read(sums[place]));
    }
  });
}

/// Only the hardware knows which thread holds which sum of a fragment, so each fragment passes through shared memory.
void BlockSums::visit_fragments(const Visit& each) {
  const MatmulInstruction& unit = tiling_.unit;
  const int64_t elements = int64_t{unit.m} * unit.n;
  const int64_t all_elements = tiling_.threads() / tiling_.team * elements;
  const int array = builder_.add_array({kernel::Space::Shared, unit.accumulator, std::ssize(sums_) * all_elements});
  const auto start = [&](size_t matmul) {
    return (owner_row_ * (tiling_.width / tiling_.own_width) + owner_column_) * elements +
           static_cast<int64_t>(matmul) * all_elements;
  };
  const int64_t fragments = std::ssize(sums_[0]);
  builder_.loop(builder_.index(fragments), [&](Value counter) {
    for (int64_t fragment = 0; fragment < fragments; ++fragment) {
      builder_.when(equal(counter, builder_.index(fragment)), [&] {
        for (size_t matmul = 0; matmul < sums_.size(); ++matmul) {
          builder_.store_fragment(array, writer_.value_of(start(matmul)), unit.n,
                                  builder_.read(sums_[matmul][fragment]));
        }
      });
    }
    builder_.barrier();
    const Position fragment =
        digits(writer_, writer_.bind(counter, fragments), {tiling_.own_height / unit.m, tiling_.own_width / unit.n});
    const int64_t turns = elements / lanes_ / tiling_.team;
    builder_.loop(builder_.index(turns), [&](Value turn) {
      const Index vector = writer_.bind(turn, turns) * tiling_.team + member_;
      const Position place = digits(writer_, vector, {unit.m, unit.n / lanes_});
      std::vector<Value> values;
      values.reserve(sums_.size());
      for (size_t matmul = 0; matmul < sums_.size(); ++matmul) {
        values.push_back(builder_.load(array, writer_.value_of(start(matmul) + vector * lanes_), lanes_));
      }
      each(owner_row_ * tiling_.own_height + fragment[0] * unit.m + place[0],
           owner_column_ * tiling_.own_width + fragment[1] * unit.n + place[1] * lanes_, values);
    });
    builder_.barrier();
  });
}

}  // namespace tenun::gpu
