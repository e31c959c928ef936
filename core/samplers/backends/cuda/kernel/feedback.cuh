// The primitives that draw the token themselves, and the number that each carries to the next step.
#pragma once
#include "draw.cuh"
#include "lists.cuh"
#include "statistics.cuh"

// Returns the request's latest number up to this position, or else `start`. Only the team's first
// block touches the ring.
CALLED float recall(const Rings& rings, float start) {
    i64 ring = i64(row().job.ring) * RING_DEPTH;
    u64 latest = 0;
    int depth = row().rank == 0 ? RING_DEPTH : 0;
    NOT_UNROLLED for (int place = thread_index(); place < depth; place += THREADS) {
        i64 position = rings.positions[ring + place];
        if (position > 0 && position <= row().position) {
            latest = larger(latest, u64(position) << 32 | bits_of(rings.numbers[ring + place]));
        }
    }
    latest = max_over(TEAM, latest);
    return latest ? float_of(latest) : start;
}

// Stores the number for the next position in place of the oldest, and forgets any beyond it.
CALLED void remember(const Rings& rings, float number) {
    // The engine throws away what it draws after part of a prompt, and may do so after a draft.
    if (row().rank != 0 || row().position < 0 || row().has_drafts) return;
    i64* positions = rings.positions + i64(row().job.ring) * RING_DEPTH;
    u64 oldest = 0;
    NOT_UNROLLED for (int place = thread_index(); place < RING_DEPTH; place += THREADS) {
        if (positions[place] > row().position) positions[place] = 0;
        oldest = larger(oldest, ~(u64(positions[place]) * RING_DEPTH + place));
    }
    int place = ~max_over(BLOCK, oldest) % RING_DEPTH;
    if (thread_index() == 0) {
        positions[place] = row().position + 1;
        rings.numbers[i64(row().job.ring) * RING_DEPTH + place] = number;
    }
}

// Returns a token's value to all the team, of which only one block may read it.
INLINE float value_of(const Stage& stage, int token) {
    block_barrier();  // another thread may have written it, which a team's barrier does not order
    bool reads = thread_index() == 0 && owns(token);
    return from_sortable(max_over(TEAM, reads ? sortable(Values{stage.is_wide}.at(token)) : 0));
}

struct Drawn {
    int token;
    float value, new_number;
};

CALLED Drawn draw_under_surprise(Stage stage, const Step& step, Sums sums, float limit) {
    stage = from_value(stage, value_at(stage, sums.log_total() - limit * LN2));
    sums = weigh(stage);
    stage.mass = sums.total();
    Logits logits(stage);
    int token = draw(stage, logits, logits(stage.top), false);
    float value = value_of(stage, token);
    double surprise = (double(sums.log_total()) - (logits(value) - logits(stage.top))) * LOG2_E;
    add_logprob(-surprise * LN2);
    return {token, value, saturate(limit - step.rate * (surprise - step.target))};
}

// Gives a value a logit that is the higher, the nearer its probability lies to `aim`.
struct Nearness {
    Weights weights;
    float per_weight, aim;

    INLINE float probability(float value) const { return weights.of(value) * per_weight; }
    INLINE float operator()(float value) const {
        float distance = fabsf(probability(value) - aim) * float(1 / NEAR_WIDTH);
        return fast_divide(distance * distance * float(-NEAR_SHARPNESS), distance + 1);
    }
};

CALLED Drawn draw_near_probability(Stage stage, const Step& step, Sums sums, float average) {
    float aim = clamp(2 * step.target - average, 0.0, 1.0);
    Nearness nearness = {Weights(stage.top, stage.scale), 1 / sums.total(), aim};
    Range logits;
    for_each_live(stage, [&](float value, int) { logits.include(nearness(value)); });
    stage.mass = 1;
    float top = range_over(stage.scope(), logits).most;
    int token = draw(stage, nearness, top, wants_logprob());
    float value = value_of(stage, token);
    return {token, value, float(average + step.rate * (nearness.probability(value) - average))};
}
