// A histogram of weights, and the bin in which their running sum reaches a target.
//
// A bin's sum has 64 bits, kept as two words. A whole row weighs 2^40, so few additions touch the
// high word.
#pragma once
#include "reduce.cuh"

constexpr float HIGH_WORD = 0x1p32f;
constexpr u32 NO_BIN = BINS;

// Divides a range of keys evenly. Bin 0 has the highest keys. The two ends of a range never share a
// bin, so that narrowing a range again and again must come to an end.
struct Bins {
    Range keys;
    float boost, per_key;  // a single factor would overflow for the narrowest ranges

    INLINE explicit Bins(Range keys) : keys(keys) {
        float width = fminf(keys.most - keys.least, HIGHEST);
        boost = width > 0 && width < 0x1p-64f ? 0x1p64f : 1;
        per_key = fminf((BINS - 1) / (width * boost), HIGHEST);
    }

    // Adding 2^23 leaves the nearest integer in a float's low bits.
    INLINE u32 of(float key) const {
        float depth = fmaf(key, -boost, keys.most * boost);
        float rounded = fmaf(depth, per_key, 0x1p23f);
        return bits_of(fminf(rounded, 0x1p23f + (BINS - 1))) % BINS;
    }

    // Returns a key under which none falls in this bin or an earlier one.
    INLINE float floor_of(u32 bin) const {
        if (bin >= BINS - 1) return keys.least;
        return fmaxf(keys.most - (bin + 1) / per_key / boost, keys.least);
    }
};

// Empties the bins, and the list that is filled after them.
INLINE void clear_bins() {
    for (int bin = thread_index(); bin < BINS; bin += THREADS) {
        shared().bin_lows[bin] = shared().bin_highs[bin] = 0;
    }
    if (thread_index() == 0) shared().appended_count = 0;
    block_barrier();
}

// Adds to a bin's low word, and returns whether that carries. The bins past the last are for
// threads with nothing to add, which then need no branch.
INLINE bool add_to_low_word(u32 bin, u32 weight) {
    return atomic_add(&shared().bin_lows[bin], weight) > ~weight;
}

INLINE void add_to_bin(u32 bin, u64 weight) {
    u32 high = (weight >> 32) + add_to_low_word(bin, weight);
    if (high) atomic_add(&shared().bin_highs[bin], high);
}

INLINE u64 weight_of_bin(Scope scope, int bin) {
    u64 weight = 0;
    for (int block = 0; block < blocks_in(scope); block++) {
        const Shared* theirs = in_scope(scope, block, &shared());
        weight += u64(theirs->bin_highs[bin]) << 32 | theirs->bin_lows[bin];
    }
    return weight;
}

// Returns the sum of the numbers of the block's earlier threads.
INLINE u64 sum_before_thread(u64 own) {
    u64 in_warp = own;
    UNROLLED for (int distance = 1; distance < LANES; distance *= 2) {
        u64 earlier = from_lane(in_warp, (lane() - distance) & (LANES - 1));
        if (lane() >= distance) in_warp += earlier;
    }
    Pair* board = next_board(BLOCK);
    if (lane() == LANES - 1) board[warp()].first = in_warp;
    block_barrier();
    return Sum::over_warp(lane() < warp() ? board[lane()].first : 0) + in_warp - own;
}

struct FoundBin {
    u32 bin;  // or `NO_BIN`, if all together weigh too little
    u64 weight_before;
};

// Returns the first bin at which the running sum reaches `target`, which is positive.
CALLED FoundBin find_bin(Scope scope, u64 target) {
    barrier(scope);
    int bin = 2 * thread_index();
    u64 first = weight_of_bin(scope, bin), second = weight_of_bin(scope, bin + 1);
    if (thread_index() == 0) shared().found_bin = NO_BIN;
    u64 before = sum_before_thread(first + second);
    if (before < target && before + first + second >= target) {
        bool is_second = before + first < target;
        shared().found_bin = bin + is_second;
        shared().weight_before_bin = before + (is_second ? first : 0);
    }
    barrier(scope);  // after which the other blocks have read this one's bins, too
    return {shared().found_bin, shared().weight_before_bin};
}
