// Loads and stores a thread's segments. A thread has the same ones in every pass, so passes need no
// barrier between them.
#pragma once
#include "shared.cuh"

constexpr int GROUP = 16 / sizeof(Logit);  // neighbouring tokens, which one instruction can load
constexpr int PART = IS_ALIGNED ? GROUP : 1;  // the tokens that one instruction does load

// Most passes take a segment in *slices* of this size. An unaligned row needs an address for each
// token, which leaves too few registers for a whole segment.
constexpr int SLICE = IS_ALIGNED ? SEGMENT : SEGMENT / 2;

template <int COUNT> struct Floats {
    float values[COUNT];
};
using Segment = Floats<SEGMENT>;
using Slice = Floats<SLICE>;

// Returns how far a place in a segment or slice lies from its first token. Neighbouring lanes hold
// neighbouring groups, so that a warp reads 512 adjacent bytes at a time.
INLINE int offset_of(int place) { return place / GROUP * (LANES * GROUP) + place % GROUP; }
INLINE int first_token_of(int tile) { return tile * TILE + lane() * GROUP; }

// A row of values in global memory.
template <class T> struct Array {
    T* start;
    bool has_stride;  // whether it is laid out as the logits are, and not densely
    int size;

    struct alignas(16) Group {
        T cells[GROUP];
    };

    // It is read afresh each time. The compiler would otherwise keep the address of each token from
    // its load to its store, and run out of registers.
    INLINE i64 stride() const {
        return has_stride && !IS_ALIGNED ? *(const volatile i64*)&row().token_stride : 1;
    }

    INLINE T& operator[](int token) const { return start[token * stride()]; }

    // Loads the segment or slice that starts at the token `first`. The places past the end of the
    // row get -inf, and so do all if it is not wanted.
    template <int COUNT> INLINE Floats<COUNT> load(int first, bool is_wanted = true) const {
        Floats<COUNT> loaded;
        UNROLLED for (int place = 0; place < COUNT; place++) loaded.values[place] = -INF;
        for_each_part<COUNT>(first, is_wanted ? size : 0, [&](int place, const T* cells) {
            if constexpr (IS_ALIGNED) {
                Group group = *(const Group*)cells;
                UNROLLED for (int i = 0; i < GROUP; i++) {
                    loaded.values[place + i] = widen(group.cells[i]);
                }
            } else {
                loaded.values[place] = widen(*cells);
            }
        });
        return loaded;
    }

    INLINE void store(int first, const Slice& slice) const {
        for_each_part<SLICE>(first, size, [&](int place, T* cells) {
            if constexpr (IS_ALIGNED) {
                Group group;
                UNROLLED for (int i = 0; i < GROUP; i++) {
                    group.cells[i] = narrow<T>(slice.values[place + i]);
                }
                *(Group*)cells = group;
            } else {
                *cells = narrow<T>(slice.values[place]);
            }
        });
    }

    // Calls `visit(place, cells)` for each part that lies before the token `end`.
    template <int COUNT, class Visit>
    INLINE void for_each_part(int first, int end, Visit visit) const {
        int left = end - first;
        i64 step = stride();
        T* cells = start + first * step;
        UNROLLED for (int place = 0; place < COUNT; place += PART) {
            if (offset_of(place) < left) visit(place, cells);
            cells += (offset_of(place + PART) - offset_of(place)) * step;
        }
    }
};

INLINE Array<Logit> logits_array() {
    return {in_global_memory(row().logits), true, row().vocab};
}

// Returns where the row is kept in float32: in the logits themselves, or in scratch.
INLINE Array<float> float_array() {
    if (IS_HALF) return {in_global_memory(row().wide), false, row().vocab};
    return {in_global_memory((float*)row().logits), true, row().vocab};
}

// The row's values, wherever they are now. A half-precision row moves to scratch, and is then
// *wide*, before any arithmetic on it is stored.
struct Values {
    bool is_wide;
    Array<Logit> logits = logits_array();
    Array<float> floats = float_array();

    INLINE bool in_scratch() const { return IS_HALF && is_wide; }
    INLINE float at(int token) const { return in_scratch() ? floats[token] : widen(logits[token]); }
    template <int COUNT = SLICE> INLINE Floats<COUNT> load(int first, bool is_wanted = true) const {
        if (in_scratch()) return floats.load<COUNT>(first, is_wanted);
        return logits.load<COUNT>(first, is_wanted);
    }
    INLINE void store(int first, const Slice& slice) const {
        in_scratch() ? floats.store(first, slice) : logits.store(first, slice);
    }
};

// Calls `visit(tile, peak)` for each tile of this thread's warp. `peak` is its segment's.
template <class Visit> INLINE void for_each_tile(Visit visit) {
    int first = row().first_tile, end = row().end_tile;
    NOT_UNROLLED for (int tile = first + warp(); tile < end; tile += WARPS) {
        visit(tile, shared().peaks[u32(tile - first) % PEAK_TILES][lane()]);
    }
}

// Calls `visit(first, peak)` for each slice of this thread, with its first token and the peak of
// its segment.
template <class Visit> INLINE void for_each_slice(Visit visit) {
    for_each_tile([&](int tile, float& peak) {
        NOT_UNROLLED for (int place = 0; place < SEGMENT; place += SLICE) {
            visit(first_token_of(tile) + place * LANES, peak);
        }
    });
}

// Stores `change(value, token)` for every token of the block, live or not.
template <class Change> INLINE void rewrite(Values source, Values target, Change change) {
    for_each_slice([&](int first, const float&) {
        Slice slice = source.load(first);
        UNROLLED for (int place = 0; place < SLICE; place++) {
            slice.values[place] = change(slice.values[place], first + offset_of(place));
        }
        target.store(first, slice);
    });
}
