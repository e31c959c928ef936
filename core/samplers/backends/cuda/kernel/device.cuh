// All that the kernel needs of a GPU. It includes no CUDA header, so NVRTC alone can compile it.
#pragma once

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

#define INLINE __device__ __forceinline__
// A pass over the row is a function of its own, so that its code and its registers are paid once.
#define CALLED __device__ __noinline__
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS, 1) void
#define KERNEL_ARGUMENT(type) const __grid_constant__ type
#define UNROLLED _Pragma("unroll")
// Unrolling a short loop gains nothing, and its set-up can hold registers for the whole kernel.
#define NOT_UNROLLED _Pragma("unroll 1")

INLINE int thread_index() { return threadIdx.x; }
INLINE int block_index() { return blockIdx.x; }
INLINE int block_count() { return gridDim.x; }

INLINE char* shared_memory() {
    extern __shared__ __align__(16) char bytes[];
    return bytes;
}

// Tells the compiler what it cannot know of a pointer that was kept in shared memory.
template <class T> INLINE T* in_global_memory(T* pointer) {
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

// Waits for the block's threads, and orders their accesses to all memory.
INLINE void block_barrier() { __syncthreads(); }

#if __CUDA_ARCH__ >= 900
// Waits for the cluster's threads, and orders their accesses to shared memory only. The plain
// cluster barrier orders global memory too, and pays for that with a fence across the whole GPU.
INLINE void cluster_barrier() {
    asm volatile(
        "fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed;"
        "barrier.cluster.wait; fence.acquire.sync_restrict::shared::cluster.cluster;" ::
            : "memory");
}

// Returns the same place in the shared memory of the cluster's block with this rank.
template <class T> INLINE const T* in_block(int rank, const T* place) {
    const T* there;
    asm("mapa.u64 %0, %1, %2;" : "=l"(there) : "l"(place), "r"(rank));
    return there;
}
#else
// Before Hopper there are no clusters, so a team is one block.
INLINE void cluster_barrier() { __syncthreads(); }
template <class T> INLINE const T* in_block(int, const T* place) { return place; }
#endif

// All 32 lanes of a warp must call these together.
template <class T> INLINE T from_lane(T value, int lane) { return __shfl_sync(~0u, value, lane); }
INLINE u32 warp_sum(u32 value) { return __reduce_add_sync(~0u, value); }
INLINE u32 warp_max(u32 value) { return __reduce_max_sync(~0u, value); }

// Each returns the value that was there. On 64 bits or floats they would be retry loops.
INLINE u32 atomic_add(u32* place, u32 value) { return atomicAdd(place, value); }
INLINE u32 atomic_max(u32* place, u32 value) { return atomicMax(place, value); }
INLINE u32 atomic_exchange(u32* place, u32 value) { return atomicExch(place, value); }

INLINE u32 bits_of(float value) { return __float_as_uint(value); }
INLINE float float_of(u32 bits) { return __uint_as_float(bits); }
INLINE int lowest_set_bit(u32 bits) { return __ffs(bits) - 1; }

// Returns the quotient within two units in the last place.
INLINE float fast_divide(float a, float b) { return __fdividef(a, b); }

// Returns 2 to the power of `exponent`, within two units in the last place.
INLINE float fast_exp2(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

INLINE float from_float16(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE u16 to_float16(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

INLINE u16 to_bfloat16(float value) {
    u16 bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
