#pragma once

namespace tenun::f43 {

/// Winograd's F(4, 3) gets a tile of four results of a filter with three taps from products at six points.
inline constexpr int kTaps = 3;
inline constexpr int kTile = 4;
inline constexpr int kPoints = kTile + kTaps - 1;

/// The weight at a point of one of the tile's six inputs, of one of its results, and of one of the taps.
double data_entry(int point, int power);
double result_entry(int point, int place);
double filter_entry(int point, int tap);

}  // namespace tenun::f43
