// The counter-based generator that `randomness.py` defines.
#pragma once
#include "shared.cuh"

INLINE u32 mix(u32 word) {
    word = (word ^ word >> MIX_SHIFT_0) * MIX_MULTIPLIER_0;
    word = (word ^ word >> MIX_SHIFT_1) * MIX_MULTIPLIER_1;
    return word ^ word >> MIX_SHIFT_2;
}

// The random numbers of one row at its position.
struct Random {
    u32 first = row().random[0], second = row().random[1];

    INLINE u32 word(int counter) const { return mix(mix(counter + first) + second); }
    INLINE float uniform(int counter) const {
        return fminf((float(word(counter) >> 1) + 0.5f) * 0x1p-31f, BELOW_ONE);
    }
};
