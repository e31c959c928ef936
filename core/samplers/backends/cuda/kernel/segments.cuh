// Loads and stores a thread's segments. A thread has the same ones in every pass, so passes need no
// barrier between them.
#pragma once
#include "shared.cuh"

constexpr int GROUP = 16 / sizeof(Logit);  // neighbouring tokens, which one instruction can load

struct Segment {
    float values[SEGMENT];
};

// Returns how far a place in a segment lies from its first token. Neighbouring lanes hold
// neighbouring groups, so that a warp reads 512 adjacent bytes at a time.
INLINE int offset_of(int place) { return place / GROUP * (LANES * GROUP) + place % GROUP; }
INLINE int first_token_of(int tile) { return tile * TILE + lane() * GROUP; }

// A row of values in global memory.
template <class T> struct Array {
    T* start;
    i64 stride;  // it is 1 if `IS_ALIGNED`
    int size;

    struct alignas(16) Group {
        T cells[GROUP];
    };

    INLINE T& operator[](int token) const { return start[IS_ALIGNED ? token : token * stride]; }

    // The places past the end of the row get -inf, and so do all of a segment that is not wanted.
    INLINE Segment load(int tile, bool is_wanted) const {
        Segment segment;
        int first = first_token_of(tile), left = is_wanted ? size - first : 0;
        UNROLLED for (int place = 0; place < SEGMENT; place++) segment.values[place] = -INF;
        UNROLLED for (int place = 0; place < SEGMENT; place += IS_ALIGNED ? GROUP : 1) {
            if (offset_of(place) >= left) continue;
            if constexpr (IS_ALIGNED) {
                Group group = *(const Group*)(start + first + offset_of(place));
                UNROLLED for (int i = 0; i < GROUP; i++) {
                    segment.values[place + i] = widen(group.cells[i]);
                }
            } else {
                segment.values[place] = widen((*this)[first + offset_of(place)]);
            }
        }
        return segment;
    }

    INLINE void store(int tile, const Segment& segment) const {
        int first = first_token_of(tile), left = size - first;
        UNROLLED for (int place = 0; place < SEGMENT; place += IS_ALIGNED ? GROUP : 1) {
            if (offset_of(place) >= left) continue;
            if constexpr (IS_ALIGNED) {
                Group group;
                UNROLLED for (int i = 0; i < GROUP; i++) {
                    group.cells[i] = narrow<T>(segment.values[place + i]);
                }
                *(Group*)(start + first + offset_of(place)) = group;
            } else {
                (*this)[first + offset_of(place)] = narrow<T>(segment.values[place]);
            }
        }
    }
};

INLINE Array<Logit> logits_array() {
    return {in_global_memory(row().logits), row().token_stride, row().vocab};
}

// Returns where the row is kept in float32: in the logits themselves, or in scratch.
INLINE Array<float> float_array() {
    if (IS_HALF) return {in_global_memory(row().wide), 1, row().vocab};
    return {in_global_memory((float*)row().logits), row().token_stride, row().vocab};
}

// The row's values, wherever they are now. A half-precision row moves to scratch, and is then
// *wide*, before any arithmetic on it is stored.
struct Values {
    bool is_wide;
    Array<Logit> logits = logits_array();
    Array<float> floats = float_array();

    INLINE bool in_scratch() const { return IS_HALF && is_wide; }
    INLINE float at(int token) const { return in_scratch() ? floats[token] : widen(logits[token]); }
    INLINE Segment load(int tile, bool is_wanted = true) const {
        return in_scratch() ? floats.load(tile, is_wanted) : logits.load(tile, is_wanted);
    }
    INLINE void store(int tile, const Segment& segment) const {
        in_scratch() ? floats.store(tile, segment) : logits.store(tile, segment);
    }
};

// Calls `visit(tile, peak)` for each tile of this thread's warp, with the place of its segment's peak.
template <class Visit> INLINE void for_each_tile(Visit visit) {
    int first = row().first_tile, end = row().end_tile;
    NOT_UNROLLED for (int tile = first + warp(); tile < end; tile += WARPS) {
        visit(tile, shared().peaks[u32(tile - first) % PEAK_TILES][lane()]);
    }
}

// Stores `change(value, token)` for every token of the block, live or not.
template <class Change> INLINE void rewrite(Values source, Values target, Change change) {
    for_each_tile([&](int tile, float&) {
        Segment segment = source.load(tile);
        UNROLLED for (int place = 0; place < SEGMENT; place++) {
            int token = first_token_of(tile) + offset_of(place);
            segment.values[place] = change(segment.values[place], token);
        }
        target.store(tile, segment);
    });
}
