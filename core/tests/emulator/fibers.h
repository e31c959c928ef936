// Runs a kernel's threads on one CPU thread, as fibers that each run until they must wait.
#pragma once
#include <stddef.h>

#pragma GCC visibility push(default)
namespace fibers {

struct Grid {
    int blocks, cluster_size, threads, shared_bytes;
    void (*body)();
    // It comes from the kernel's library, so that a sanitizer sees a peer's late read as a race.
    void (*poison)(char* memory, int size);
};

// Runs one cluster after another. Returns false if some threads wait for others that never come.
bool run(const Grid& grid);

int thread_index();
int block_index();
int block_count();
char* shared_memory();
char* shared_memory_of(int rank);
void block_barrier();
void cluster_barrier();
unsigned long long from_lane(unsigned long long value, int lane);
unsigned warp_sum(unsigned value);
unsigned warp_max(unsigned value);

}  // namespace fibers
#pragma GCC visibility pop
