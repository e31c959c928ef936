// The first pass of a stage: it finds the peak of each segment, and can weigh the row on the way.
#pragma once
#include "stage.cuh"

// The order of the additions is fixed, so every lane gets the same bits.
INLINE float float_sum_over_warp(float value) {
    UNROLLED for (int distance = LANES / 2; distance; distance /= 2) {
        value += from_lane(value, lane() ^ distance);
    }
    return value;
}

INLINE TileSums sum_tile(const Segment& segment, float peak, Weights weights) {
    weights.top = from_sortable(warp_max(sortable(peak)));
    float total = 0, moment = 0;
    UNROLLED for (int place = 0; place < SEGMENT; place++) {
        float exponent = weights.exponent(segment.values[place]), weight = fast_exp2(exponent);
        total += weight;
        moment = fmaf(weight, -exponent, moment);
    }
    return {weights.top, float_sum_over_warp(total), float_sum_over_warp(moment)};
}

// Returns the range of the live segments' peaks. NaN counts as -inf.
template <bool SUMS> CALLED Range scan(bool is_wide, double scale) {
    Values values{is_wide};
    Weights weights(0, scale);
    Range peaks;
    int first_to_share = row().first_tile + PEAK_TILES;
    for_each_tile([&](int tile, float& stored_peak) {
        Segment segment = values.load<SEGMENT>(first_token_of(tile));
        float peak = -INF;
        UNROLLED for (int place = 0; place < SEGMENT; place++) {
            peak = fmaxf(peak, segment.values[place]);
        }
        stored_peak = tile < first_to_share ? peak : fmaxf(peak, stored_peak);
        if (peak > -INF) peaks.include(peak);
        if constexpr (SUMS) {
            TileSums sums = sum_tile(segment, peak, weights);
            if (lane() == 0) shared().tile_sums[tile] = sums;
        }
    });
    return range_over(TEAM, peaks);
}

// Shares all the mass among the tokens at +inf.
CALLED void keep_infinite(bool is_wide) {
    rewrite({is_wide}, {is_wide}, [](float value, int) { return value == INF ? 0 : -INF; });
}

// Scans the row, and returns whether that has left the sums of its tiles.
INLINE bool scan_stage(Stage& stage, bool wants_sums) {
    bool has_sums = wants_sums && row().vocab <= SUMMED_TILES * TILE;
    Range peaks = has_sums ? scan<true>(stage.is_wide, stage.scale)
                           : scan<false>(stage.is_wide, stage.scale);
    stage.top = peaks.most, stage.lowest_peak = peaks.least, stage.is_scanned = true;
    return has_sums;
}

// As `scan_stage`, but does nothing to a scanned stage, and first removes any +inf from the row.
INLINE bool scan_once(Stage& stage, bool wants_sums) {
    if (stage.is_scanned) return false;
    bool has_sums = scan_stage(stage, wants_sums);
    if (stage.top < INF) return has_sums;
    keep_infinite(stage.is_wide);
    return scan_stage(stage, false);
}
