// This file is never instrumented. With CHECKS_RACES it tells ThreadSanitizer of the barriers, and
// of nothing else that happens to order the fibers.
#include "fibers.h"

#include <stdlib.h>
#include <ucontext.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#ifdef CHECKS_RACES
#include <sanitizer/tsan_interface.h>
extern "C" void AnnotateBenignRaceSized(const char*, int, const volatile void*, size_t, const char*);
#define TSAN(...) __VA_ARGS__
#else
#define TSAN(...)
#endif

extern "C" {
int emulated_block_barriers, emulated_cluster_barriers;  // that a cluster's first thread has met
// A real cluster barrier orders only shared memory, which ThreadSanitizer cannot be told. With this
// set, it orders nothing and shared memory goes unchecked, so that races in global memory show.
int emulated_checks_global_memory;
}

namespace fibers {
namespace {

constexpr int LANES = 32, MOST_BLOCKS = 8, MOST_THREADS = 1024, STACK_BYTES = 64 << 10;

struct Barrier {
    int waiting = 0;
    long round = 0;
    char clocks[2];  // only their addresses matter, to ThreadSanitizer
};

struct Warp {
    Barrier barrier;
    struct Exchange {
        unsigned long long values[LANES];
        unsigned sum, max;
    } exchanges[2];  // which take turns, since a lane may be one ahead of another
};

struct Fiber {
    void* resume_at[5];
    void* checker;
    Barrier* waits_at;
    long round;
    bool is_done;
};

Grid grid;
Fiber all[MOST_BLOCKS * MOST_THREADS];
Warp warps[MOST_BLOCKS * MOST_THREADS / LANES];
Barrier blocks[MOST_BLOCKS], cluster;
char* memories[MOST_BLOCKS];
int running[MOST_BLOCKS];
int self, own_thread, own_rank, first_block, fibers_made;
void *scheduler[5], *main_checker;
char start_clock, end_clock;
std::minstd_rand shuffler;

__attribute__((noipa)) void jump(void** target) { __builtin_longjmp(target, 1); }

// This is many times as fast as `swapcontext`, which makes a system call.
__attribute__((noipa)) void switch_to(void** target, void** own) {
    if (!__builtin_setjmp(own)) jump(target);
}

void pause() {
    TSAN(__tsan_switch_to_fiber(main_checker, __tsan_switch_to_fiber_no_sync));
    switch_to(scheduler, all[self].resume_at);
}

void wait_at(Barrier& barrier, int size, [[maybe_unused]] bool orders_memory) {
    long round = barrier.round;
    TSAN(if (orders_memory) __tsan_release(&barrier.clocks[round % 2]));
    if (++barrier.waiting == size) {
        barrier.waiting = 0, barrier.round++;
    } else {
        all[self].waits_at = &barrier, all[self].round = round;
        pause();
    }
    TSAN(if (orders_memory) __tsan_acquire(&barrier.clocks[round % 2]));
}

const Warp::Exchange& exchange(unsigned long long value) {
    Warp& warp = warps[self / LANES];
    Warp::Exchange& own = warp.exchanges[warp.barrier.round % 2];
    if (!warp.barrier.waiting) own.sum = own.max = 0;
    own.values[self % LANES] = value, own.sum += value, own.max = std::max<unsigned>(own.max, value);
    wait_at(warp.barrier, LANES, false);
    return own;
}

// A fiber lives as long as the process, and runs one thread of each cluster.
void live() {
    switch_to(scheduler, all[self].resume_at);
    while (true) {
        TSAN(__tsan_acquire(&start_clock));
        grid.body();
        wait_at(blocks[own_rank], grid.threads, true);
        if (--running[own_rank] == 0) grid.poison(shared_memory(), grid.shared_bytes);
        TSAN(__tsan_release(&end_clock));
        all[self].is_done = true;
        pause();
    }
}

__attribute__((noipa)) void make_fiber() {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = malloc(STACK_BYTES), context.uc_stack.ss_size = STACK_BYTES;
    // A stack is private, but serves a thread of each cluster in turn.
    TSAN(AnnotateBenignRaceSized("", 0, context.uc_stack.ss_sp, STACK_BYTES, "stack"));
    makecontext(&context, live, 0);
    self = fibers_made++;
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Runs a warp's lanes as far as they can go. Returns whether any has moved.
bool run_warp(int warp, int& left) {
    int first = shuffler() % LANES, step = shuffler() | 1, idle = 0;
    bool has_moved = false;
    for (unsigned lane = first; idle < LANES; lane = (lane + step) % LANES) {
        Fiber& fiber = all[self = warp * LANES + lane];
        if (fiber.is_done || (fiber.waits_at && fiber.waits_at->round == fiber.round)) {
            idle++;
            continue;
        }
        own_thread = self % grid.threads, own_rank = self / grid.threads;
        TSAN(__tsan_switch_to_fiber(fiber.checker, __tsan_switch_to_fiber_no_sync));
        switch_to(fiber.resume_at, scheduler);
        has_moved = true, idle = 0, left -= fiber.is_done;
    }
    return has_moved;
}

bool run_cluster() {
    int size = grid.cluster_size * grid.threads;
    std::vector<int> order(size / LANES);
    std::iota(order.begin(), order.end(), 0);
    for (int rank = 0; rank < grid.cluster_size; rank++) {
        memories[rank] = (char*)aligned_alloc(16, grid.shared_bytes), running[rank] = grid.threads;
        grid.poison(memories[rank], grid.shared_bytes);
        TSAN(if (emulated_checks_global_memory) {
            AnnotateBenignRaceSized("", 0, memories[rank], grid.shared_bytes, "shared memory");
        })
    }
    for (int fiber = 0; fiber < size; fiber++) {
        all[fiber].is_done = false, all[fiber].waits_at = nullptr;
        TSAN(all[fiber].checker = __tsan_create_fiber(0));
    }
    TSAN(__tsan_release(&start_clock));
    for (int left = size; left;) {
        bool has_moved = false;
        std::shuffle(order.begin(), order.end(), shuffler);
        for (int warp : order) has_moved |= run_warp(warp, left);
        if (!has_moved) return false;
    }
    return true;
}

}  // namespace

bool run(const Grid& given) {
    grid = given;
    while (fibers_made < grid.cluster_size * grid.threads) make_fiber();
    TSAN(main_checker = __tsan_get_current_fiber());
    // Nothing is released before the end, so that to a sanitizer all clusters run at the same time.
    std::vector<char*> used_memories;
    std::vector<void*> used_checkers;
    for (first_block = 0; first_block < grid.blocks; first_block += grid.cluster_size) {
        if (!run_cluster()) return false;
#ifdef CHECKS_RACES
        used_memories.insert(used_memories.end(), memories, memories + grid.cluster_size);
        for (int fiber = 0; fiber < grid.cluster_size * grid.threads; fiber++) {
            used_checkers.push_back(all[fiber].checker);
        }
#else
        for (int rank = 0; rank < grid.cluster_size; rank++) free(memories[rank]);
#endif
    }
    TSAN(__tsan_acquire(&end_clock); for (void* used : used_checkers) __tsan_destroy_fiber(used));
    for (char* used : used_memories) free(used);
    return true;
}

int thread_index() { return own_thread; }
int block_index() { return first_block + own_rank; }
int block_count() { return grid.blocks; }
char* shared_memory() { return memories[own_rank]; }
char* shared_memory_of(int rank) { return rank < grid.cluster_size ? memories[rank] : nullptr; }

void block_barrier() {
    emulated_block_barriers += self == 0;
    wait_at(blocks[own_rank], grid.threads, true);
}

void cluster_barrier() {
    emulated_cluster_barriers += self == 0;
    wait_at(cluster, grid.threads * grid.cluster_size, !emulated_checks_global_memory);
}

unsigned long long from_lane(unsigned long long value, int lane) {
    return exchange(value).values[lane];
}
unsigned warp_sum(unsigned value) { return exchange(value).sum; }
unsigned warp_max(unsigned value) { return exchange(value).max; }

}  // namespace fibers
