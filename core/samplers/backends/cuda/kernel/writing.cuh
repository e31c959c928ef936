// Writes out what a stage stands for. Dead segments are filled without being read.
#pragma once
#include "stage.cuh"

// Stores `logit_of(value, token)` for each live token of the block, and -inf for the others.
template <class T, class LogitOf>
INLINE void write_stage(const Stage& stage, Array<T> target, LogitOf logit_of) {
    Values values{stage.is_wide};
    float floor = stage.listed ? INF : stage.low;
    for_each_slice([&](int first, float peak) {
        Slice slice = values.load(first, peak >= floor);
        if (peak >= floor) {
            UNROLLED for (int place = 0; place < SLICE; place++) {
                float value = slice.values[place];
                int token = first + offset_of(place);
                // This is `is_live`, as `low <= high` here. For sm_100 and later, a choice by `&`
                // is compiled as two choices.
                bool is_live = (value >= stage.low) != (value > stage.high);
                slice.values[place] = is_live ? logit_of(value, token) : -INF;
            }
        }
        target.store(first, slice);
    });
    if (!stage.listed) return;
    block_barrier();
    for_each_listed(stage, [&](float value, int token) {
        if (owns(token)) target[token] = narrow<T>(logit_of(value, token));
    });
    block_barrier();
}

// Writes the result of the chain.
CALLED void write_logits(Stage stage) {
    RoundedLogits logits(stage);
    write_stage(stage, logits_array(), [&](float value, int) { return logits(value); });
}

// Writes the stage in float32, for a later step to start from.
CALLED void write_floats(Stage stage) {
    if (!IS_HALF) return write_logits(stage);
    Logits logits(stage);
    write_stage(stage, float_array(), [&](float value, int) { return logits(value); });
}

// Copies a half-precision row to scratch.
CALLED void widen_row() {
    rewrite({false}, {true}, [](float value, int) { return value; });
}
