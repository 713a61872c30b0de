#pragma once

#include <functional>

#include "schedule/cpu/routines/number.h"

namespace tenun::cpu {

/// The positions from `from` up to `to`, without that.
struct Range {
  kernel::Value from;
  kernel::Value to;
};

/// Calls `body` for each of them.
void each_of(Range range, const std::function<void(kernel::Value)>& body);
/// The index after this one.
kernel::Value next(kernel::Value index);

/// A group of matrices in scratch memory, as their columns or as their rows. An algorithm is written once for two
/// ways of filling a vector: with one element of each of many *members* of the group, or with a *chunk* of neighbouring
/// elements of one matrix's line.
class Lines {
 public:
  struct Form {
    DType dtype = DType::F32;
    bool is_complex = false;
    int members = 1;
    int width = 1;  ///< The elements of a chunk. This or `members` is 1.
    int64_t most_lines = 1;
    int64_t most_length = 1;
  };

  /// Where a chunk begins, and which of its elements count. The mask is absent if all do.
  struct Chunk {
    kernel::Value first;
    kernel::Value mask = {};
  };

  /// Its elements start undefined. So do those that fill up a line's last chunk, and they may stay so.
  Lines(kernel::Builder& builder, const Form& form, kernel::Value count, kernel::Value length);

  const Form& form() const { return form_; }
  kernel::Value count() const { return count_; }
  kernel::Value length() const { return length_; }
  int lanes() const { return form_.members * form_.width; }
  /// A chunk of zeros.
  Number zeros() const;

  /// One element, with a lane for each member.
  Number at(kernel::Value line, kernel::Value position) const { return load(offset(line, position), form_.members); }
  void set(kernel::Value line, kernel::Value position, const Number& value) const;
  Number of_member(kernel::Value line, kernel::Value position, kernel::Value member) const;

  Number at(kernel::Value line, const Chunk& chunk) const { return load(offset(line, chunk.first), lanes()); }
  /// It ignores the mask.
  void set(kernel::Value line, const Chunk& chunk, const Number& value) const;
  /// Calls `body` for the chunks that meet the range, in order.
  void each_chunk(Range range, const std::function<void(const Chunk&)>& body) const;
  /// The positions of a chunk's elements.
  kernel::Value positions(const Chunk& chunk, DType dtype) const;
  /// Combines the elements of a chunk into one.
  kernel::Value combine(Op op, kernel::Value chunk) const;
  Number sum(const Number& chunk) const;

  /// A chunk, and what to multiply it by for each line.
  struct Multiple {
    Number chunk;
    std::function<Number(kernel::Value line)> factor;
  };
  /// Takes the multiples, in their order, out of one chunk of each of these lines.
  void subtract(Range lines, const Chunk& chunk, const std::vector<Multiple>& multiples) const;

  /// The same memory as one line, in chunks of this width.
  /// Needs: one member, lines of one element, and `most_lines` a multiple of the width.
  Lines joined(int width) const;

  /// Transposes each square of chunks in place.
  /// Needs: `most_lines` is a multiple of the width.
  void transpose_squares() const;

 private:
  kernel::Value offset(kernel::Value line, kernel::Value position) const;
  kernel::Value chunks_in(kernel::Value length) const;
  Number load(kernel::Value offset, int lanes) const;
  void store(kernel::Value offset, const Number& value, int lanes) const;

  kernel::Builder& builder_;
  Form form_;
  kernel::Value count_;
  kernel::Value length_;
  int64_t stride_;  ///< In elements of a matrix.
  int real_;
  int imaginary_;
};

}  // namespace tenun::cpu
