// Lists of a few tokens in shared memory. Each block appends its own, and then gets all the team's.
#pragma once
#include "stage.cuh"

// `clear_bins` or `start_list` comes first.
INLINE void append(float value, int token) {
    u32 place = atomic_add(&shared().appended_count, 1);
    if (place < LIST_ROOM) shared().appended[place] = {value, token};
}

INLINE void start_list() {
    if (thread_index() == 0) shared().appended_count = 0;
    block_barrier();
}

// Copies all that was appended in the scope to `Shared::list`. Returns how many entries that is, or
// 0 if they do not fit.
CALLED int join_lists(Scope scope) {
    barrier(scope);
    u32 size = 0;
    for (int block = 0; block < blocks_in(scope); block++) {
        const Shared* theirs = in_scope(scope, block, &shared());
        u32 count = theirs->appended_count;
        for (u32 place = thread_index(); place < count && size + count <= LIST_ROOM;
             place += THREADS) {
            shared().list[size + place] = theirs->appended[place];
        }
        size += count;
    }
    barrier(scope);
    return size <= LIST_ROOM ? size : 0;
}

// Lists the live tokens, as `join_lists` does.
CALLED int gather(Stage stage) {
    for_each_hit(
        stage, [&](float value, int) { return stage.is_live(value); },
        [](float value, int token) { append(value, token); });
    return join_lists(stage.scope());
}

// Leaves one token live, with this value.
INLINE void keep_only(Stage& stage, int token, float value) {
    if (thread_index() == 0) shared().list[0] = {value, token};
    block_barrier();
    stage.listed = 1, stage.top = stage.low = stage.high = value, stage.mass = 1;
}
