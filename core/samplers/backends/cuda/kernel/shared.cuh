// How a row is divided among threads, and what a block keeps in shared memory.
//
// A row belongs to a *team* of 1, 2, 4 or 8 blocks. Each block owns a range of *tiles* of 1,024
// tokens, and its warps take those in turn. A *segment* is the 32 tokens of a tile that one lane
// loads. Every thread of a team takes the same decisions, so all reach the same barriers.
//
// A team's barrier orders only shared memory. So no block may touch global memory that another
// block writes, and each block reads and writes only the logits of its own tiles.
#pragma once
#include "launch.cuh"

constexpr int LANES = 32, WARPS = THREADS / LANES;
constexpr int SEGMENT = TILE / LANES;
constexpr int PEAK_TILES = 256;    // further tiles of a block share the places of these
constexpr int SUMMED_TILES = 320;  // a longer row is weighed in a pass of its own
constexpr int BINS = 2 * THREADS;
constexpr int LIST_ROOM = 3 * THREADS;
constexpr int FEW = THREADS / 4;  // entries that are compared pair by pair, four threads to each
constexpr int SHARED_STEPS = 12;

// What stays the same while a block works on a row.
struct Row {
    int number;  // in the batch. It is kept here because registers are scarce
    Logit* logits;
    i64 token_stride;
    float* wide;
    u32* marks;
    int vocab, first_tile, end_tile, rank, team_size;

    Job job;
    const int* tokens;  // the newest of prompt and output, as far as the steps reach
    int token_count;
    i64 position;  // the length of the output. It is negative while an engine reads the prompt
    bool has_drafts;
    u32 random[2];
    float* logprob;  // of the drawn token, or null if that need not be computed
};

struct Pair {
    u64 first, second;
};

struct alignas(8) Entry {
    float value;
    int token;
};

// The sums of one tile, with weights relative to its own best token.
struct TileSums {
    float top, total, moment;
};

struct Shared {
    Row row;
    Step steps[SHARED_STEPS];
    int tokens[SHARED_TOKENS];

    Pair boards[2][2][WARPS];  // see `reduce.cuh`
    unsigned char turns[THREADS];

    float peaks[PEAK_TILES][LANES];  // the best value of each segment
    TileSums tile_sums[SUMMED_TILES];

    u32 bin_lows[BINS + LANES], bin_highs[BINS];  // see `bins.cuh`
    u32 found_bin;
    u64 weight_before_bin;

    u32 appended_count;  // see `lists.cuh`
    Entry appended[LIST_ROOM], list[LIST_ROOM];

    float few_keys[FEW];
    u64 few_weights[FEW];
    float ranked[MOST_RANKED], ranked_terms[MOST_RANKED];
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "The host asks for too little shared memory.");

INLINE Shared& shared() { return *(Shared*)shared_memory(); }
INLINE const Row& row() { return shared().row; }
INLINE int lane() { return u32(thread_index()) % LANES; }
INLINE int warp() { return u32(thread_index()) / LANES; }

// Returns whether a token is in one of this block's tiles.
INLINE bool owns(int token) {
    return token >= row().first_tile * TILE && token < smaller(row().end_tile * TILE, row().vocab);
}
