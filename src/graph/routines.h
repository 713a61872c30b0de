#pragma once

#include <array>
#include <cstdint>

#include "graph/node.h"

/// The composites that factor a batch of matrices, or solve with their factors. They compute what the loops in
/// ops/lu.cpp, ops/qr.cpp and ops/triangular.cpp do.
///
/// | Function | Arguments | Results | In LAPACK |
/// |---|---|---|---|
/// | Lu | matrix | matrix, vector of pivots, info | getrf |
/// | Cholesky | matrix | lower matrix, info | potrf |
/// | Qr | matrix | matrix, vector of scales | geqrf |
/// | Solve | sides; the matrix and the vector of pivots if its stages read them | sides | laswp, trsm |
/// | Reflect | matrix, sides, vector of scales | sides | ormqr, orgqr |
///
/// The first option has a bit for each slot that holds an argument, and the operands follow in the order of the slots.
/// A node's `result` is its slot. No extent is zero.
namespace tenun::routine {

/// The imaginary part of a complex value has the slot after the real part.
enum Slot : uint8_t {
  kMatrix = 0,  ///< [rows, columns, batch]
  kSides = 2,   ///< [rows, sides, batch]
  kVector = 4,  ///< [steps, 1, batch], with the lesser of the rows and the columns as steps.
  kInfo = 6,    ///< [batch]
  kSlots,
};

/// Each further option of Solve is a stage, which it applies to the sides in turn. A stage is a sum of these.
enum Stage : uint8_t {
  kExchanges = 1,     ///< Exchanges rows as the pivots say. Any other stage solves with a triangle of the matrix.
  kBackward = 2,      ///< From the last row to the first, so the triangle is the upper one.
  kUnitDiagonal = 4,  ///< The diagonal is not read.
  kOfAdjoint = 8,     ///< The triangle is one of the matrix's adjoint.
};

/// The second option of Reflect.
enum Product : uint8_t {
  kByQ,
  kByAdjoint,
  kIdentityByQ,  ///< The sides are known to be columns of the identity, from its first on.
};

inline bool is_routine(const Node& node) {
  return node.op == Op::Composite && node.get<Composite>().function >= Composite::Function::Lu;
}

inline constexpr NodeId kAbsent = -1;

/// By slot.
inline std::array<NodeId, kSlots> arguments_of(const Node& node) {
  const int64_t present = node.get<Composite>().options.at(0);
  std::array<NodeId, kSlots> arguments{};
  size_t next = 1;
  for (int slot = 0; slot < kSlots; ++slot)
    arguments[slot] = (present >> slot & 1) != 0 ? node.operands.at(next++) : kAbsent;
  return arguments;
}

/// Whether two routines differ at most in which result they are.
inline bool are_siblings(const Node& a, const Node& b) {
  const auto& first = a.get<Composite>();
  const auto& second = b.get<Composite>();
  return first.function == second.function && first.options == second.options && arguments_of(a) == arguments_of(b);
}

}  // namespace tenun::routine
