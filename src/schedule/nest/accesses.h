#pragma once

#include <vector>

#include "schedule/nest/nest.h"

namespace tenun {

// What schedules ask of a nest: what it computes, and how it walks memory.

std::vector<int> kept_axes(const Nest& nest);
Shape extents_of(const Nest& nest, const std::vector<int>& axes);
/// With estimates for those that vary.
Shape typical_extents(const Nest& nest, const std::vector<int>& axes);
std::vector<TermId> stored_terms(const Nest& nest);
/// The conditions of the stores, or nothing if some store has none.
std::vector<TermId> store_conditions(const Nest& nest);
std::vector<const Term*> loads_of(const Nest& nest, const std::vector<TermId>& terms);

/// Whether any of the terms depends on any of the axes.
bool varies(const Nest& nest, const std::vector<TermId>& terms, const std::vector<int>& axes);

/// Roughly, the instructions that computing these terms takes.
int64_t work_of(const Nest& nest, const std::vector<TermId>& terms);

/// The positions of an axis that an index takes as one panel, between two jumps. 1 unless it has such panels.
int64_t panel_width(const Index& index, int axis);

/// What it costs, beyond one instruction, to move a vector of `lanes` elements along an axis.
double access_cost(const Nest& nest, const Index& index, int axis, int lanes);

/// The cost for each point, in vector instructions of `lanes` lanes, of reading these terms in vectors along an axis.
double vector_cost(const Nest& nest, const std::vector<TermId>& terms, int axis, int lanes);

/// Whether the index is a sum of multiples of axes, with no quotient and nothing that is computed from data.
bool is_plain(const Index& index);

/// Whether data decides if the load happens at all. What it would read is then not worth prefetching.
bool is_masked_by_data(const Nest& nest, const Term& load);

/// Whether steps of `lanes` along the axis meet consecutive elements that begin at a multiple of `lanes`.
bool is_aligned(const Index& index, int axis, int lanes);

/// The most lanes, up to `most`, with which all the terms' loads are whole aligned vectors along the axis, or scalars.
int aligned_lanes(const Nest& nest, const std::vector<TermId>& terms, int axis, int most);

/// An axis along which some load is consecutive though the stores run across it, along `store_axis`. Otherwise -1.
int transposed_axis(const Nest& nest, int store_axis);

/// Whether every index and every count of points is far inside the range of I32.
bool fits_32_bits(const Nest& nest);

}  // namespace tenun
