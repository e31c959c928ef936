// Runs a row's steps, and then draws from the result or writes it.
#pragma once
#include "cuts.cuh"
#include "edits.cuh"
#include "entropy.cuh"
#include "feedback.cuh"
#include "keyed.cuh"
#include "maps.cuh"

// Scans the row if no step of this stage has yet, and returns its sums if they are wanted.
INLINE Sums prepare(Stage& stage, bool wants_sums) {
    bool has_tile_sums = scan_once(stage, wants_sums);
    if (!wants_sums || stage.top == -INF) return {0, 0};
    Sums sums = has_tile_sums ? add_tile_sums(Weights(stage.top, stage.scale)) : weigh(stage);
    stage.mass = sums.total();
    return sums;
}

// Returns whether a step acts this time. A `Ceiling` tosses a coin.
INLINE bool acts(const Step& step) {
    if (step.kind == KEYED) return !is_repeated_context(step);
    return step.kind != CEILING || Random().uniform(-1 - step.occurrence) < float(step.probability);
}

INLINE bool needs_sums(const Step& step) {
    return step.needs > NEEDS_TOP || (step.kind == KEYED && wants_logprob());
}

INLINE bool has_memory(const Step& step) {
    return step.kind == DRAW_UNDER_SURPRISE || step.kind == DRAW_NEAR_PROBABILITY;
}

INLINE Stage cut_or_map(const Stage& stage, const Step& step, Sums sums) {
    switch (step.kind) {
        case FLOOR:
            return keep_from(stage, floor_edge(stage, step, sums), step.min_keep);
        case KEEP_BEST:
            return keep_best(stage, step.count);
        case KEEP_MASS:
            return keep_from(stage, mass_edge(stage, INF, step.mass, sums), step.min_keep);
        case KEEP_TYPICAL:
            return keep_typical(stage, step, sums);
        case KEEP_ENTROPY:
            return keep_entropy(stage, step);
        case CEILING:
            return apply_ceiling(stage, step, sums);
        case SCALE_BY_ENTROPY:
            return scale_by_entropy(stage, step, sums);
        case KEYED:
            return keep_keyed_winner(stage, step, sums);
        case BEND:
            write_bent(stage, step);
            return after_writing();
        default:
            return stage;
    }
}

// Leaves the token that the step draws, and updates its number. A row that is dead or forced keeps
// its number.
INLINE void draw_with_memory(const Launch& launch, Stage& stage, const Step& step, Sums sums,
                             bool is_forced) {
    float memory = recall(launch.rings, smaller(step.start, LARGEST_START));
    if (stage.top > -INF && !is_forced) {
        Drawn drawn = step.kind == DRAW_UNDER_SURPRISE
                          ? draw_under_surprise(stage, step, sums, memory)
                          : draw_near_probability(stage, step, sums, memory);
        keep_only(stage, drawn.token, drawn.value);
        memory = drawn.new_number;
    }
    if (!launch.rings.new_numbers) {
        remember(launch.rings, memory);
    } else if (row().rank == 0 && thread_index() == 0) {
        launch.rings.new_numbers[row().number] = memory;
    }
}

// Makes the stage the row in memory, in float32, unless the row is dead.
INLINE void settle(Stage& stage) {
    if (stage.is_pending) {
        scan_once(stage, false);
        if (stage.top == -INF) return;
        write_floats(stage);
    } else if (IS_HALF && !stage.is_wide) {
        widen_row();
    }
    stage = after_writing();
}

INLINE Stage run_steps(const Launch& launch) {
    Stage stage;
    bool is_forced = false;
    NOT_UNROLLED for (int place = 0; place < row().job.step_count; place++) {
        const Step& step = row().job.steps[place];
        place += step.test_count;
        if (is_forced && !has_memory(step)) continue;
        if (step.kind == FORCE) {
            is_forced = force(stage, step);
            continue;
        }
        if (step.kind == GATE) {
            if (!all_hold(step, 0)) place += step.skip;
            continue;
        }
        if (step.kind <= LAST_EDIT) {
            settle(stage);
            if (!stage.is_pending) edit(step);
            continue;
        }
        stage.is_pending = true;
        if (step.kind == SCALE) {
            stage = divide_by(stage, step.temperature);
        } else if (acts(step)) {
            Sums sums = prepare(stage, needs_sums(step));
            if (has_memory(step)) {
                draw_with_memory(launch, stage, step, sums, is_forced);
            } else if (stage.top > -INF) {
                stage = cut_or_map(stage, step, sums);
            }
        }
    }
    return stage;
}

// Returns a token drawn from the logits as they would be written, or -1 if none is live.
INLINE int draw_token(Stage& stage, bool is_changed) {
    if (!stage.is_scanned) {
        // A row that the chain has left alone is only read, so it keeps any +inf.
        bool weighs = !row().job.is_greedy;
        weighs = is_changed ? scan_once(stage, weighs) : scan_stage(stage, weighs);
        if (weighs) stage.mass = add_tile_sums(Weights(stage.top, stage.scale)).total();
        if (stage.top == INF) stage.low = INF;
    }
    if (stage.top == -INF) return -1;
    RoundedLogits logits(stage);
    return draw(stage, logits, logits(stage.top), wants_logprob());
}

INLINE void run_row(const Launch& launch) {
    Stage stage = run_steps(launch);
    bool writes = stage.is_pending || stage.is_wide;
    int fallback = launch.task & RUN ? entry(launch, launch.logits.forced, row().number) : -1;
    if (launch.task & DRAW || fallback >= 0) {
        int token = draw_token(stage, writes);
        if (fallback >= 0) {
            stage.scale = 1, writes = true;
            keep_only(stage, token < 0 ? fallback : token, 0);
        } else if (row().rank == 0 && thread_index() == 0) {
            launch.drawn[row().number] = token;
        }
    }
    if (writes && launch.task & WRITE) {
        scan_once(stage, false);
        if (stage.top > -INF) write_logits(stage);
    }
}
