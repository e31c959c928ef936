// `KeepEntropy`, the one cut that needs its few tokens sorted.
#pragma once
#include "selection.cuh"

// Sorts the best `most` live values into `Shared::ranked`, and returns their number. The stage has
// no others, but for ties with the last.
INLINE int sort_best(const Stage& stage, int most) {
    int count = smaller(count_live(stage), most);
    // Any number may tie with the last, so only those above it are listed.
    start_list();
    int above = gather(from_value(stage, next_above(stage.low)));
    for (int own = thread_index(); own < count; own += THREADS) {
        float value = own < above ? shared().list[own].value : stage.low;
        int rank = own < above ? 0 : own;
        for (int other = 0; own < above && other < above; other++) {
            float theirs = shared().list[other].value;
            rank += theirs > value || (theirs == value && other < own);
        }
        shared().ranked[rank] = value;
    }
    block_barrier();
    return count;
}

// Returns the lowest of the `count` ranked values that a `KeepEntropy` keeps.
INLINE float entropy_edge(const Stage& stage, int count, float share) {
    const float* ranked = shared().ranked;
    float* weights = shared().ranked_terms;
    // Weights are in units of the second token's, or they would underflow on a peaked row.
    for (int rank = 1 + thread_index(); rank < count; rank += THREADS) {
        weights[rank] = expf((double(ranked[rank]) - ranked[1]) * stage.scale);
    }
    block_barrier();
    float others = 0;
    for (int rank = 1; rank < count; rank++) others += weights[rank];
    float rest = fmaxf(others * expf((double(ranked[1]) - stage.top) * stage.scale), 1e-30f);
    float log_total = log1pf(rest), first_term = others * (log_total / rest), scale = stage.scale;
    auto term = [&](int rank) {
        return weights[rank] * fminf(log_total + (stage.top - ranked[rank]) * scale, 1e30f);
    };
    float entropy = first_term, reached = first_term;
    for (int rank = 1; rank < count; rank++) entropy += term(rank);
    int kept = 1;
    while (kept < count && (reached += term(kept)) <= share * entropy) kept++;
    return ranked[kept - 1];
}

CALLED Stage keep_entropy(Stage stage, const Step& step) {
    stage = keep_best(stage, step.count);
    int count = sort_best(stage, step.count);
    stage.listed = 0;  // sorting has taken the list, and left out the ties
    return from_value(stage, count < 2 ? stage.top : entropy_edge(stage, count, step.share));
}
