// `Stage`: what the cuts and temperatures so far have made of the row, without writing it.
#pragma once
#include "reduce.cuh"
#include "segments.cuh"

// A token is live if its value lies from `low` to `high`. Its logit is that value times `scale`.
struct Stage {
    double scale = 1;
    float low = LOWEST, high = INF;
    int listed = 0;  // if not 0, the live tokens are among so many entries of `Shared::list`
    bool is_wide = false;
    bool is_pending = false;  // whether it may differ from the row in memory
    bool is_scanned = false;  // whether the peaks and the next two are known
    float top = -INF;         // the best live value
    float lowest_peak = -INF;
    float mass = 1;  // a guess at the total weight, which only makes the draw quicker

    INLINE bool is_live(float value) const { return (value >= low) & (value <= high); }

    // Every block has the whole of a list, and so needs no other block to work on it.
    INLINE Scope scope() const { return listed ? BLOCK : TEAM; }
};

// Returns the stage for a row that has just been written in float32.
INLINE Stage after_writing() {
    Stage stage;
    stage.is_wide = IS_HALF;
    return stage;
}

// Gives a value its *weight*: its probability over that of the best token.
struct Weights {
    float top, rate;

    INLINE Weights(float top, double scale) : top(top), rate(saturate(scale * LOG2_E)) {}

    // The least is as good as -inf in any sum, and takes the place of NaN.
    INLINE float exponent(float value) const { return fmaxf((value - top) * rate, -100.f); }
    INLINE float of(float value) const { return fast_exp2(exponent(value)); }
};

// Gives a value its logit. If the best logit would not fit in float32, all are moved down by it.
struct Logits {
    float scale, shift;

    INLINE explicit Logits(const Stage& stage)
        : scale(stage.scale), shift(fabsf(stage.top * scale) < INF ? 0 : stage.top) {}

    INLINE float operator()(float value) const { return (value - shift) * scale; }
};

// As `Logits`, rounded to the type of the output.
struct RoundedLogits {
    Logits exact;
    float shift;

    INLINE explicit RoundedLogits(const Stage& stage) : exact(stage), shift(0) {
        if (fabsf((*this)(stage.top)) == INF) shift = exact(stage.top);
    }

    INLINE float operator()(float value) const {
        return IS_HALF ? widen(narrow<Logit>(exact(value) - shift)) : exact(value);
    }
};

// Returns the lowest value whose logit is at least the best one plus `gap`.
INLINE float value_at(const Stage& stage, double gap) {
    // The gap is widened by what float32 may have rounded off a logit at the very edge.
    double exact = stage.top + smaller(gap, 0.0) * (1 + 0x1p-24) / stage.scale;
    if (!(exact > LOWEST)) return LOWEST;
    float nearest = exact;
    return nearest >= exact ? nearest : next_above(nearest);
}

// Returns the stage without the values under `floor`.
INLINE Stage from_value(Stage stage, float floor) {
    stage.low = fmaxf(stage.low, floor);
    return stage;
}

template <class Visit> INLINE void for_each_listed(const Stage& stage, Visit visit) {
    NOT_UNROLLED for (int place = thread_index(); place < stage.listed; place += THREADS) {
        Entry entry = shared().list[place];
        if (stage.is_live(entry.value)) visit(entry.value, entry.token);
    }
}

// Calls `visit(value, token)` for each live token of this thread. Dead segments are not read.
template <class Visit> INLINE void for_each_live(const Stage& stage, Visit visit) {
    if (stage.listed) return for_each_listed(stage, visit);
    Values values{stage.is_wide};
    for_each_slice([&](int first, float peak) {
        if (peak < stage.low) return;
        Slice slice = values.load(first);
        UNROLLED for (int place = 0; place < SLICE; place++) {
            float value = slice.values[place];
            if (stage.is_live(value)) visit(value, first + offset_of(place));
        }
    });
}

// As `for_each_live`, for work that only the few tokens need for which `test(value, token)` holds.
// The test must have no branch, and may be given dead tokens. A hit is then read again, from cache.
template <class Test, class Visit>
INLINE void for_each_hit(const Stage& stage, Test test, Visit visit) {
    if (stage.listed) {
        return for_each_listed(stage, [&](float value, int token) {
            if (test(value, token)) visit(value, token);
        });
    }
    Values values{stage.is_wide};
    for_each_slice([&](int first, float peak) {
        if (peak < stage.low) return;
        Slice slice = values.load(first);
        u32 hits = 0;
        UNROLLED for (int place = 0; place < SLICE; place++) {
            if (test(slice.values[place], first + offset_of(place))) hits |= 1u << place;
        }
        NOT_UNROLLED for (; hits; hits &= hits - 1) {
            int token = first + offset_of(lowest_set_bit(hits));
            float value = token < values.logits.size ? values.at(token) : -INF;
            if (stage.is_live(value)) visit(value, token);
        }
    });
}
