// Draws a token from a stage, which need not have been written.
//
// It is a race: each token takes the time `-ln(1 - u) / weight`, and the quickest wins.
#pragma once
#include "random.cuh"
#include "statistics.cuh"

constexpr float LONGEST_TIME = 17;  // for the best token, whose weight is 1

// The higher score wins, and of equal ones the lower id. 0 stands for no token.
INLINE u64 contestant(float score, int token) { return u64(sortable(score)) << 32 | ~u32(token); }
INLINE int token_of(u64 contestant) { return ~u32(contestant); }
INLINE float score_of(u64 contestant) { return from_sortable(contestant >> 32); }

// Gives a value how far its logit lies from the best one.
template <class LogitOf> struct Gaps {
    LogitOf logit_of;
    float top;

    // Where both are +inf the difference is NaN, which becomes 0.
    INLINE float operator()(float value) const { return fminf(logit_of(value) - top, 0); }
};

// Returns the winner among the tokens that may finish within `limit`. A token's time is at least
// `u / weight`, so only those few need logarithms.
// With `WEIGHS` it also returns the total weight of the live tokens.
template <bool WEIGHS, class GapOf> CALLED Pair race(Stage stage, GapOf gap_of, float limit) {
    Random random;
    float words_per_weight = limit * 0x1.01p32f;  // with a margin for rounding
    u64 best = 0, total = 0;
    auto may_finish = [&](float value, int token) {
        float weight = fast_exp2(gap_of(value) * float(LOG2_E));
        if constexpr (WEIGHS) total += stage.is_live(value) ? u64(weight * UNIT) : 0;
        float highest_word = fmaf(weight, words_per_weight, ROUGHNESS);
        return (float(random.rough_word(token)) <= highest_word) & (value >= stage.low);
    };
    for_each_hit(stage, may_finish, [&](float value, int token) {
        float score = gap_of(value) - random.log_time(token);
        best = larger(best, contestant(score, token));
    });
    if constexpr (WEIGHS) total = sums_over(stage.scope(), {total, 0}).weight;
    return {max_over(stage.scope(), best), total};
}

template <class GapOf> CALLED int first_of_the_best(Stage stage, GapOf gap_of) {
    u64 best = 0;
    for_each_hit(
        stage, [&](float value, int) { return (gap_of(value) == 0) & (value >= stage.low); },
        [&](float, int token) { best = larger(best, contestant(0, token)); });
    return token_of(max_over(stage.scope(), best));
}

INLINE bool wants_logprob() { return row().logprob; }

// A row's log-probability is the sum over its draws: that of a step, and the final one.
INLINE void add_logprob(float logprob) {
    if (wants_logprob() && row().rank == 0 && thread_index() == 0) *row().logprob += logprob;
}

// Returns a token drawn by `logit_of(value)`, of which the highest is `top`. If it `weighs` the
// tokens, it adds to the row's log-probability.
template <class LogitOf>
INLINE int draw(const Stage& stage, LogitOf logit_of, float top, bool weighs) {
    Gaps<LogitOf> gaps = {logit_of, top};
    if (row().job.is_greedy) return first_of_the_best(stage, gaps);
    // The heavier the row, the sooner some token finishes. If none does, the guess was too high.
    NOT_UNROLLED for (float mass = stage.mass;; mass /= 16) {
        float limit = LONGEST_TIME / fmaxf(mass, 1);
        Pair found = weighs ? race<true>(stage, gaps, limit) : race<false>(stage, gaps, limit);
        if (!(mass > 1) || score_of(found.first) >= -logf(limit)) {
            int token = token_of(found.first);
            if (!weighs) return token;
            // The winner's gap is its score without the noise, so the row need not be read again.
            float gap = score_of(found.first) + Random().log_time(token);
            add_logprob(fminf(gap, 0) - Sums{found.second, 0}.log_total());
            return token;
        }
    }
}
