// `device.cuh` for a CPU.
#pragma once
#include <math.h>
#include <string.h>

#include "fibers.h"

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

#define INLINE inline
#define CALLED __attribute__((noinline))
#define KERNEL extern "C" __attribute__((visibility("default"))) void
#define KERNEL_ARGUMENT(type) const type&
#define UNROLLED
#define NOT_UNROLLED

using fibers::block_barrier, fibers::cluster_barrier, fibers::shared_memory;
using fibers::block_count, fibers::block_index, fibers::thread_index;
using fibers::warp_max, fibers::warp_sum;

template <class T> T* in_global_memory(T* pointer) { return pointer; }

template <class T> const T* in_block(int rank, const T* place) {
    return (const T*)(fibers::shared_memory_of(rank) + ((const char*)place - shared_memory()));
}

template <class T> T from_lane(T value, int lane) {
    u64 word = 0;
    memcpy(&word, &value, sizeof value);
    word = fibers::from_lane(word, lane);
    memcpy(&value, &word, sizeof value);
    return value;
}

inline u32 atomic_add(u32* place, u32 value) {
    return __atomic_fetch_add(place, value, __ATOMIC_RELAXED);
}

inline u32 atomic_exchange(u32* place, u32 value) {
    return __atomic_exchange_n(place, value, __ATOMIC_RELAXED);
}

// No other fiber can run between the two.
inline u32 atomic_max(u32* place, u32 value) {
    u32 old = __atomic_load_n(place, __ATOMIC_RELAXED);
    __atomic_store_n(place, old > value ? old : value, __ATOMIC_RELAXED);
    return old;
}

inline u32 bits_of(float value) { return __builtin_bit_cast(u32, value); }
inline float float_of(u32 bits) { return __builtin_bit_cast(float, bits); }
inline int lowest_set_bit(u32 bits) { return __builtin_ctz(bits); }
inline float fast_divide(float a, float b) { return a / b; }

// The GPU's flushes a subnormal result to zero.
inline float fast_exp2(float exponent) { return exponent < -126 ? 0 : exp2f(exponent); }

// The C library's give NaN for a signalling NaN, where a GPU's give the other number.
#define fmaxf(a, b) number_max(a, b)
#define fminf(a, b) number_min(a, b)
inline float number_max(float a, float b) { return a > b || b != b ? a : b; }
inline float number_min(float a, float b) { return a < b || b != b ? a : b; }

inline float from_float16(u16 bits) { return __builtin_bit_cast(_Float16, bits); }
inline u16 to_float16(float value) { return __builtin_bit_cast(u16, _Float16(value)); }

inline u16 to_bfloat16(float value) {
    u32 bits = bits_of(value);
    return value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
