// Sums over the live tokens. They are integers, so the order of the terms changes no bit.
#pragma once
#include "stage.cuh"

constexpr float UNIT = 0x1p40f;  // stands for 1. A row has under 2^24 tokens, so no sum overflows

struct Sums {
    u64 weight, moment;  // the moment is the sum of each weight times minus its exponent

    // The total weight. The best token weighs 1.
    INLINE float total() const { return fmaxf(float(weight) / UNIT, 1); }
    INLINE float log_total() const { return log1pf(fmaxf(i64(weight - u64(UNIT)) / UNIT, 0)); }

    // How far a logit is expected to lie under the best one.
    INLINE float mean_gap() const { return float(moment) / float(weight) * float(LN2); }
    INLINE float entropy() const { return log_total() + mean_gap(); }
};

INLINE Sums sums_over(Scope scope, Sums own) {
    Pair all = reduce<Sum>(scope, {own.weight, own.moment});
    return {all.first, all.second};
}

// Returns the sums of a whole row from those that the scan has left for its tiles.
CALLED Sums add_tile_sums(Weights weights) {
    Sums sums = {0, 0};
    for (int tile = row().first_tile + thread_index(); tile < row().end_tile; tile += THREADS) {
        TileSums own = shared().tile_sums[tile];
        float exponent = weights.exponent(own.top), factor = fast_exp2(exponent) * UNIT;
        sums.weight += u64(factor * own.total);
        sums.moment += u64(factor * (own.moment - exponent * own.total));
    }
    return sums_over(TEAM, sums);
}

CALLED Sums weigh(Stage stage) {
    Weights weights(stage.top, stage.scale);
    Sums sums = {0, 0};
    for_each_live(stage, [&](float value, int) {
        float exponent = weights.exponent(value), weight = fast_exp2(exponent) * UNIT;
        sums.weight += u64(weight);
        sums.moment += u64(-exponent * weight);
    });
    return sums_over(stage.scope(), sums);
}

CALLED int count_live(Stage stage) {
    int count = 0;
    for_each_live(stage, [&](float, int) { count++; });
    return sum_over(stage.scope(), count);
}

// Returns the lowest and the highest live value.
CALLED Range live_range(Stage stage) {
    Range range;
    for_each_live(stage, [&](float value, int) { range.include(value); });
    return range_over(stage.scope(), range);
}

// Returns the standard deviation of the live values.
CALLED double deviation(Stage stage) {
    // Each gap to the best value becomes a 31-bit share of the widest, whose square is then exact.
    // Halving first keeps the gaps finite.
    float half_top = stage.top / 2, half_width = half_top - live_range(stage).least / 2;
    float per_gap = fminf(0x1p31f / half_width, HIGHEST);
    u64 shares = 0, squares = 0, own_count = 0;
    for_each_live(stage, [&](float value, int) {
        u32 share = (half_top - value / 2) * per_gap;
        shares += share, squares += u64(share) * share >> 22, own_count++;
    });
    Pair all = reduce<Sum>(stage.scope(), {shares, squares});
    double count = sum_over(stage.scope(), own_count), mean = all.first / count;
    return sqrt(larger(all.second * 0x1p22 / count - mean * mean, 0.0)) * 2 / per_gap;
}
