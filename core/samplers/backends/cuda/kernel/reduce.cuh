// Sums and maxima over a block or a team. Every thread gets the result, at the cost of one barrier.
//
// They work on integers, so neither the order of the threads nor the team's size changes a bit.
#pragma once
#include "shared.cuh"

enum Scope { BLOCK, TEAM };

INLINE void barrier(Scope scope) {
    if (scope == TEAM && row().team_size > 1) {
        cluster_barrier();
    } else {
        block_barrier();
    }
}

INLINE int blocks_in(Scope scope) { return scope == TEAM ? row().team_size : 1; }

// Returns a place in the shared memory of the scope's block with this number.
template <class T> INLINE const T* in_scope(Scope scope, int block, const T* place) {
    return in_block(scope == TEAM ? block : row().rank, place);
}

// Returns a place for each warp to post a result. Each scope has two boards, which take turns: one
// is written again only after the other's barrier, by when all threads have read it.
INLINE Pair* next_board(Scope scope) {
    int turns = shared().turns[thread_index()] ^= 1 << scope;
    return shared().boards[scope][turns >> scope & 1];
}

struct Sum {
    static INLINE u64 of(u64 a, u64 b) { return a + b; }

    // The hardware adds 32 bits, so each number goes in three parts that cannot overflow.
    static INLINE u64 over_warp(u64 value) {
        constexpr u32 PART = (1 << 22) - 1;
        return warp_sum(value & PART) + (u64(warp_sum(value >> 22 & PART)) << 22) +
               (u64(warp_sum(value >> 44)) << 44);
    }
};

struct Max {
    static INLINE u64 of(u64 a, u64 b) { return larger(a, b); }

    static INLINE u64 over_warp(u64 value) {
        u32 high = warp_max(value >> 32);
        return u64(high) << 32 | warp_max(value >> 32 == high ? u32(value) : 0);
    }
};

// Reduces two numbers side by side.
template <class Operation> CALLED Pair reduce(Scope scope, Pair own) {
    Pair* board = next_board(scope);
    Pair of_warp = {Operation::over_warp(own.first), Operation::over_warp(own.second)};
    if (lane() == 0) board[warp()] = of_warp;
    barrier(scope);
    Pair all = {0, 0};
    for (int post = lane(); post < WARPS * blocks_in(scope); post += LANES) {
        Pair posted = in_scope(scope, post / WARPS, board)[post % WARPS];
        all = {Operation::of(all.first, posted.first), Operation::of(all.second, posted.second)};
    }
    return {Operation::over_warp(all.first), Operation::over_warp(all.second)};
}

INLINE u64 sum_over(Scope scope, u64 value) { return reduce<Sum>(scope, {value, 0}).first; }
INLINE u64 max_over(Scope scope, u64 value) { return reduce<Max>(scope, {value, 0}).first; }

// The floats from `least` to `most`. It starts empty.
struct Range {
    float least = INF, most = -INF;

    INLINE void include(float value) { least = fminf(least, value), most = fmaxf(most, value); }
    INLINE bool contains(float value) const { return (value >= least) & (value <= most); }
};

// Returns the least range that holds those of all the threads.
INLINE Range range_over(Scope scope, Range own) {
    Pair all = reduce<Max>(scope, {sortable(-own.least), sortable(own.most)});
    return {-from_sortable(all.first), from_sortable(all.second)};
}
