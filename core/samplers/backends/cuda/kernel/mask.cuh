// What drops tokens before all else in the chain: a grammar's mask, and an engine's padding.
#pragma once
#include "reduce.cuh"
#include "segments.cuh"

CALLED void drop_from(int first) {
    NOT_UNROLLED for (int token = first + thread_index(); token < row().vocab; token += THREADS) {
        if (owns(token)) logits_array()[token] = narrow<Logit>(-INF);
    }
    block_barrier();
}

// Drops the tokens whose bit is not set. If that leaves none of a live row, `end_token` is live.
CALLED void apply_mask(const u32* mask, int words, int end_token) {
    bool was_live = false, is_live = false;
    rewrite({false}, {false}, [&](float value, int token) {
        u32 word = token >> 5 < words ? in_global_memory(mask)[token >> 5] : 0;
        float kept = word >> (token & 31) & 1 ? value : -INF;
        was_live |= value > -INF, is_live |= kept > -INF;
        return kept;
    });
    Pair any = reduce<Max>(TEAM, {was_live, is_live});
    if (any.first && !any.second) {
        block_barrier();
        if (thread_index() == 0 && owns(end_token)) logits_array()[end_token] = narrow<Logit>(0);
        block_barrier();
    }
}

// Applies the mask of the row with this number, if it has one.
CALLED void mask_row(const Launch& launch, int number) {
    const Masks& masks = launch.masks;
    u64 found = 0;
    NOT_UNROLLED for (int place = thread_index(); place < masks.count; place += THREADS) {
        if (entry(launch, masks.rows, place) == number) found = place + 1;
    }
    found = max_over(BLOCK, found);
    if (!found) return;
    const u32* mask = masks.table + entry(launch, masks.entries, found - 1) * masks.words;
    apply_mask(mask, masks.words, entry(launch, masks.end_tokens, found - 1));
}
