// Constants, the three types of logits, and small conversions.
#pragma once
#include "generated.cuh"

#define INF float_of(0x7f800000u)
constexpr float HIGHEST = 3.4028234664e38f, LOWEST = -HIGHEST, TINY = 1.1754943508e-38f;
constexpr double LN2 = 0.6931471805599453, LOG2_E = 1.4426950408889634;

template <class T> INLINE T smaller(T a, T b) { return a < b ? a : b; }
template <class T> INLINE T larger(T a, T b) { return a > b ? a : b; }
template <class T> INLINE T clamp(T value, T least, T most) {
    return larger(smaller(value, most), least);
}

// Returns the nearest finite float.
INLINE float saturate(double value) { return fmaxf(fminf(float(value), HIGHEST), LOWEST); }

// Returns an integer that sorts as the float does.
INLINE u32 sortable(float value) {
    u32 bits = bits_of(value);
    return bits ^ (u32(int(bits) >> 31) | 0x80000000u);
}

INLINE float from_sortable(u32 key) { return float_of(key >> 31 ? key ^ 0x80000000u : ~key); }

// Returns the least float above a finite one. Adding zero turns -0 into 0.
INLINE float next_above(float value) { return from_sortable(sortable(value + 0.f) + 1); }

struct Float16 {
    u16 bits;
};
struct BFloat16 {
    u16 bits;
};
using Logit = LOGIT_TYPE;
constexpr bool IS_HALF = sizeof(Logit) == 2;

INLINE float widen(float value) { return value; }
INLINE float widen(Float16 value) { return from_float16(value.bits); }
INLINE float widen(BFloat16 value) { return float_of(u32(value.bits) << 16); }

template <class T> INLINE T narrow(float value);
template <> INLINE float narrow(float value) { return value; }
template <> INLINE Float16 narrow(float value) { return {to_float16(value)}; }
template <> INLINE BFloat16 narrow(float value) { return {to_bfloat16(value)}; }
