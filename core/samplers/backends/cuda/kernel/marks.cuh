// Changes the logits of a few tokens, each once, however often it is named.
//
// `Targets` names them: it has a `count`, and `token(i)` gives a token or -1. First every target is
// marked. Then, for each token, the one thread that takes its mark away changes the logit.
#pragma once
#include "scan.cuh"

// A thread works on several targets at a time, so that it waits for memory once for all of them.
constexpr int AT_ONCE = 4;

template <class Targets> INLINE int own_target(const Targets& targets, int place) {
    int token = place < targets.count ? targets.token(place) : -1;
    return owns(token) ? token : -1;
}

// Calls `mark(token, place)` for the block's own targets. Returns whether the team has any.
//
// An edit does not read the row, so it deals with +inf only if it meets one. That is soon enough:
// the tokens that were edited before are finite, and so are dropped now.
template <class Targets, class Mark> INLINE bool mark_targets(const Targets& targets, Mark mark) {
    Array<float> values = float_array();
    bool has_target = false, meets_infinity = false;
    for (int first = thread_index(); first < targets.count; first += AT_ONCE * THREADS) {
        float found[AT_ONCE];
        UNROLLED for (int i = 0; i < AT_ONCE; i++) {
            int place = first + i * THREADS, token = own_target(targets, place);
            found[i] = token < 0 ? 0 : values[token];
            if (token >= 0) mark(token, place), has_target = true;
        }
        UNROLLED for (int i = 0; i < AT_ONCE; i++) meets_infinity |= found[i] == INF;
    }
    block_barrier();
    Pair any = reduce<Max>(TEAM, {has_target, meets_infinity});
    if (any.second) {
        keep_infinite(true);
        block_barrier();
    }
    return any.first;
}

// Calls `take_mark(token, place)` for the block's own targets. Where that is not 0 and the token is
// live, it stores `change(logit, token, mark)`.
template <class Targets, class TakeMark, class Change>
INLINE void change_targets(const Targets& targets, TakeMark take_mark, Change change) {
    Array<float> values = float_array();
    for (int first = thread_index(); first < targets.count; first += AT_ONCE * THREADS) {
        int tokens[AT_ONCE];
        u32 marks[AT_ONCE];
        float logits[AT_ONCE];
        UNROLLED for (int i = 0; i < AT_ONCE; i++) {
            tokens[i] = own_target(targets, first + i * THREADS);
            marks[i] = tokens[i] < 0 ? 0 : take_mark(tokens[i], first + i * THREADS);
        }
        UNROLLED for (int i = 0; i < AT_ONCE; i++) logits[i] = marks[i] ? values[tokens[i]] : -INF;
        UNROLLED for (int i = 0; i < AT_ONCE; i++) {
            if (logits[i] > -INF) values[tokens[i]] = change(logits[i], tokens[i], marks[i]);
        }
    }
}

INLINE u32* mark_of(int token) { return in_global_memory(row().marks) + token; }

template <class Targets> INLINE bool count_targets(const Targets& targets) {
    return mark_targets(targets, [](int token, int) { atomic_add(mark_of(token), 1); });
}

// Stores `change(logit, token, mark)` for each live token that is marked, and clears the marks.
template <class Targets, class Change>
INLINE void change_marked(const Targets& targets, Change change) {
    auto take_mark = [](int token, int) { return atomic_exchange(mark_of(token), 0); };
    change_targets(targets, take_mark, change);
}

// Returns whether some live token passes a test. A thread stops at the first that it finds.
template <class Passes> INLINE bool has_live_token(Passes passes) {
    Array<float> values = float_array();
    bool is_found = false;
    for_each_slice([&](int first, const float&) {
        if (is_found) return;
        Slice slice = values.load<SLICE>(first);
        u32 live = 0;
        UNROLLED for (int place = 0; place < SLICE; place++) {
            if (slice.values[place] > -INF) live |= 1u << place;
        }
        for (; live && !is_found; live &= live - 1) {
            is_found = passes(first + offset_of(lowest_set_bit(live)));
        }
    });
    block_barrier();
    return max_over(TEAM, is_found);
}

CALLED bool has_unmarked_token() {
    return has_live_token([](int token) { return *mark_of(token) == 0; });
}

// Drops the targets, unless no other token is live.
template <class Targets> CALLED void drop_targets(Targets targets) {
    if (!count_targets(targets)) return;
    bool drops = has_unmarked_token();
    change_marked(targets, [&](float logit, int, u32) { return drops ? -INF : logit; });
}
