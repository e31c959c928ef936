// The draw that leaves a watermark. `philox.py` defines its hash.
#pragma once
#include "control.cuh"
#include "feedback.cuh"

struct Words {
    u32 a, b, c, d;
};

INLINE Words philox(Words words, u32 low_key, u32 high_key) {
    NOT_UNROLLED for (int round = 0; round < PHILOX_ROUNDS; round++) {
        u64 first = u64(words.a) * u32(PHILOX_MULTIPLIER_0);
        u64 second = u64(words.c) * u32(PHILOX_MULTIPLIER_1);
        words = {u32(second >> 32) ^ words.b ^ low_key, u32(second),
                 u32(first >> 32) ^ words.d ^ high_key, u32(first)};
        low_key += u32(PHILOX_KEY_STEP_0), high_key += u32(PHILOX_KEY_STEP_1);
    }
    return words;
}

INLINE Ids recent_output() {
    int count = smaller(history().count, output_length());
    return {history().items + history().count - count, count};
}

// Returns whether the context of the next token is that of a recent one.
CALLED bool is_repeated_context(const Step& step) {
    Ids output = recent_output();
    int length = step.length, last = output.count - length;
    bool is_found = false;
    NOT_UNROLLED for (int start = larger<i64>(last - step.window, 0) + thread_index(); start < last;
                      start += THREADS) {
        is_found |= output.has_run_at(start, {output.items + last, length});
    }
    return max_over(BLOCK, is_found);
}

INLINE Words hash_context(const Step& step) {
    Ids output = recent_output();
    int length = step.length;
    auto word = [&](int place) -> u32 {
        int at = output.count - length + place;
        return place >= length ? -1 - place % 4 : at < 0 ? -1 : output[at];
    };
    Words state = {CONTEXT_TAG, u32(length), 0, 0};
    NOT_UNROLLED for (int offset = 0; offset < length; offset += 4) {
        Words counter = {state.a ^ word(offset), state.b ^ word(offset + 1),
                         state.c ^ word(offset + 2), state.d ^ word(offset + 3)};
        state = philox(counter, u32(step.secret) ^ offset, step.secret >> 32);
    }
    return state;
}

// Returns the winner. Only the tokens that can win are hashed.
CALLED int draw_keyed(Stage stage, const Step& step) {
    Words state = hash_context(step);
    u32 low_key = u32(step.secret) ^ state.d, high_key = u32(step.secret >> 32) ^ TOKEN_TAG;
    stage = from_value(stage, value_at(stage, LEAST_NOISE - MOST_NOISE));
    float scale = stage.scale;
    u64 best = 0;
    for_each_hit(
        stage, [&](float value, int) { return value >= stage.low; },
        [&](float value, int token) {
            Words words = philox({u32(token) >> 2, state.a, state.b, state.c}, low_key, high_key);
            u32 word = token & 2 ? (token & 1 ? words.d : words.c) : (token & 1 ? words.b : words.a);
            float u = float((word >> 8) + 1) * 0x0.ffffffp-24f;
            best = larger(best, contestant((value - stage.top) * scale - logf(-logf(u)), token));
        });
    return token_of(max_over(stage.scope(), best));
}

CALLED Stage keep_keyed_winner(Stage stage, const Step& step, Sums sums) {
    int token = draw_keyed(stage, step);
    float value = value_of(stage, token);
    add_logprob((value - stage.top) * float(stage.scale) - sums.log_total());
    keep_only(stage, token, value);
    return stage;
}
