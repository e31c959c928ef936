// The primitives that drop tokens. Each narrows the interval of a scanned stage.
#pragma once
#include "id_lists.cuh"
#include "selection.cuh"
#include "writing.cuh"

// Keeps the values of `low` or more, and the best `min_keep`.
INLINE Stage keep_from(const Stage& stage, float low, i64 min_keep) {
    return from_value(stage, fminf(low, keep_best(stage, min_keep).low));
}

// Returns the lowest value that a `Floor` keeps.
CALLED float floor_edge(Stage stage, const Step& step, Sums sums) {
    double gap = step.offset;
    if (step.deviation != 0) gap += step.deviation * stage.scale * deviation(stage);
    if (step.needs > NEEDS_TOP) {
        double log_total = sums.log_total();
        gap += (1 - step.best) * log_total + step.entropy * (log_total + sums.mean_gap());
        if (step.collision != 0) {
            Stage squared = stage;
            squared.scale *= 2;
            gap += step.collision * (weigh(squared).log_total() - 2 * log_total);
        }
        gap = smaller(gap, step.cap + log_total);
    }
    return value_at(stage, gap);
}

// Returns the key at which the tokens nearest to `centre` reach `mass`.
CALLED float mass_edge(Stage stage, float centre, double mass, Sums sums) {
    if (centre == INF && mass * sums.total() <= 1) return stage.top;
    // All the tokens under this floor together weigh at most half of what is dropped.
    float dropped = fmaxf(1 - mass, 0) * sums.total();
    float floor = stage.top + logf(dropped / 2 / row().vocab) / float(stage.scale);
    floor = fminf(floor, centre + (centre - stage.top));
    u64 target = larger(smaller(mass, 2.0) * UNIT, 1.0);
    return find_edge(stage, by_mass(stage, centre, sums), target, floor);
}

CALLED Stage keep_typical(Stage stage, const Step& step, Sums sums) {
    float centre = saturate(stage.top - sums.mean_gap() / stage.scale);
    Ranking counting = by_count(stage, centre);
    float edge = mass_edge(stage, centre, step.mass, sums);
    if (step.min_keep > 1) edge = fminf(edge, find_edge(stage, counting, step.min_keep, LOWEST));
    stage = from_value(stage, edge);
    if (edge > LOWEST && counting.key_of(stage.top) < edge) {
        Range kept;
        for_each_live(stage, [&](float value, int) {
            if (counting.key_of(value) >= edge) kept.include(value);
        });
        stage.top = stage.high = range_over(stage.scope(), kept).most;
    }
    return stage;
}

struct Saved {
    int count;
    float top;
};

// Returns how many of the live tokens are protected, and the best value among those.
INLINE Saved find_protected(const Stage& stage, Ids protected_ids) {
    int count = 0;
    Range found;
    for_each_hit(
        stage, [&](float value, int) { return stage.is_live(value); },
        [&](float value, int token) {
            if (contains(protected_ids, token)) count++, found.include(value);
        });
    return {int(sum_over(stage.scope(), count)), range_over(stage.scope(), found).most};
}

// Writes the stage without the tokens above `pivot`, but for the protected ones.
CALLED void write_with_protected(Stage stage, float pivot, Ids protected_ids) {
    Logits logits(stage);
    write_stage(stage, float_array(), [&](float value, int token) {
        return value <= pivot || contains(protected_ids, token) ? logits(value) : -INF;
    });
}

CALLED Stage apply_ceiling(Stage stage, const Step& step, Sums sums) {
    if (step.threshold * sums.total() > 1) return stage;
    float threshold = value_at(stage, logf(step.threshold * sums.total()));
    float pivot = live_range(from_value(stage, threshold)).least;
    Stage under = stage;
    under.top = under.high = pivot;

    Ids protected_ids = IdLists(step)[0];
    Saved saved = {0, pivot};
    if (protected_ids.count) {
        saved = find_protected(from_value(stage, next_above(pivot)), protected_ids);
    }
    if (step.min_keep > saved.count + 1 && saved.count + count_live(under) < step.min_keep) {
        return stage;
    }
    if (!saved.count) return under;
    stage.top = saved.top;  // the survivors are no longer an interval
    write_with_protected(stage, pivot, protected_ids);
    return after_writing();
}
