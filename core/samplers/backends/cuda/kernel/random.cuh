// The counter-based generator that `randomness.py` defines.
#pragma once
#include "shared.cuh"

// The last step of `mix` changes only the low bits of a word, and so moves it by less than this.
constexpr float ROUGHNESS = 1u << (32 - MIX_SHIFT_2);

// As `mix`, without the last step.
INLINE u32 mix_roughly(u32 word) {
    word = (word ^ word >> MIX_SHIFT_0) * MIX_MULTIPLIER_0;
    return (word ^ word >> MIX_SHIFT_1) * MIX_MULTIPLIER_1;
}

INLINE u32 mix(u32 word) {
    word = mix_roughly(word);
    return word ^ word >> MIX_SHIFT_2;
}

// The random numbers of one row at its position.
struct Random {
    u32 first = row().random[0], second = row().random[1];

    INLINE u32 word(int counter) const { return mix(mix(counter + first) + second); }
    INLINE u32 rough_word(int counter) const { return mix_roughly(mix(counter + first) + second); }
    INLINE float uniform(int counter) const {
        return fminf((float(word(counter) >> 1) + 0.5f) * 0x1p-31f, BELOW_ONE);
    }
    INLINE float log_time(int token) const { return logf(-log1pf(-uniform(token))); }
};
