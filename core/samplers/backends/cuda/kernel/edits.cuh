// The primitives that change the logits of a few tokens, without reading the row.
#pragma once
#include "control.cuh"
#include "filter.cuh"
#include "marks.cuh"

// Returns the end of the history that a step reads.
INLINE Ids window_of(const Step& step) {
    i64 count = smaller<i64>(step.window, row().token_count);
    if (step.output_only) count = clamp<i64>(row().position, 0, count);
    return {row().tokens + (row().token_count - count), int(count)};
}

// Returns how many of a window's first tokens count as earlier uses.
INLINE int sought_in(Ids window, const Step& step) {
    return step.prompt_only ? larger(window.count - output_length(), 0) : window.count;
}

INLINE float add(float logit, float amount) { return clamp(logit + amount, LOWEST, HIGHEST); }

// Targets: every token of a list.
struct Listed {
    const int* ids;
    int count;

    INLINE explicit Listed(Ids list) : ids(list.items), count(list.count) {}
    INLINE int token(int place) const { return ids[place]; }
};

// Targets: the tokens that would continue a repeat of at least `shortest` tokens.
struct Repeats {
    const int* tokens;
    int size;   // of the window
    int count;  // of its first tokens, among which they are sought
    int shortest;

    // Returns how many tokens before `place` equal the last of the window, up to `most`.
    INLINE int length_before(int place, int most) const {
        int length = 0;
        most = smaller(most, place);
        while (length < most && tokens[place - 1 - length] == tokens[size - 1 - length]) length++;
        return length;
    }
    INLINE int token(int place) const {
        return length_before(place, shortest) == shortest ? tokens[place] : -1;
    }
};

// Targets: those of other targets that a step does not protect.
template <class Targets> struct Unprotected {
    Targets all;
    Ids protected_ids;
    int count;

    INLINE Unprotected(Targets all, const Step& step)
        : all(all), protected_ids(IdLists(step)[0]), count(all.count) {}
    INLINE int token(int place) const {
        int found = all.token(place);
        return protected_ids.count && found >= 0 && contains(protected_ids, found) ? -1 : found;
    }
};

// Targets: the last token of each phrase whose lead ends the history.
struct Phrases {
    IdLists phrases;
    int count;

    INLINE int token(int place) const {
        Ids phrase = phrases[place], lead = {phrase.items, phrase.count - 1};
        bool follows = phrase.count && history().has_run_at(history().count - lead.count, lead);
        return follows ? phrase[lead.count] : -1;
    }
};

CALLED void penalize_seen(const Step& step) {
    Ids window = window_of(step);
    Unprotected<Listed> seen(Listed({window.items, sought_in(window, step)}), step);
    if (!count_targets(seen)) return;
    float divisor = fmaxf(saturate(step.divisor), TINY);
    double once = step.once, per_use = step.per_use;
    change_marked(seen, [&](float logit, int, u32 uses) {
        return add(logit > 0 ? logit / divisor : logit * divisor, -saturate(once + uses * per_use));
    });
}

// Returns the length of the longest breaker that starts at this place of the window, or 0.
INLINE int breaker_length(Ids window, int start, IdLists breakers) {
    int length = contains(breakers[SINGLES], window[start]);
    if (start + 1 == window.count) return length;
    Ids seconds = breakers[SECOND_TOKENS];
    int second = window[start + 1];
    for (int i = seconds.lower_bound(second); i < seconds.count && seconds[i] == second; i++) {
        Ids rest = breakers[RESTS + i], firsts = breakers[breakers[FIRST_SETS][i]];
        if (window.has_run_at(start + 1, rest) && contains(firsts, window[start])) {
            length = larger(length, 1 + rest.count);
        }
    }
    return length;
}

// Returns how many tokens follow the breaker that starts last, up to `most`.
CALLED int tokens_after_breaker(Ids window, IdLists breakers, int most) {
    int first = larger(window.count - most - breakers[LONGEST_REST][0], 0);
    u64 last = 0;
    for (int start = first + thread_index(); start < window.count; start += THREADS) {
        if (int length = breaker_length(window, start, breakers)) {
            last = u64(start + 1) << 32 | (window.count - start - length);
        }
    }
    last = max_over(BLOCK, last);
    return last ? smaller(int(u32(last)), most) : most;
}

CALLED void penalize_repeats(const Step& step) {
    const float* penalties = row().job.floats + step.first;
    IdLists breakers(step);
    Ids window = window_of(step), singles = breakers[SINGLES];
    int longest = tokens_after_breaker(window, breakers, step.last - step.first - 1), shortest = 1;
    while (shortest <= longest && penalties[shortest] == 0) shortest++;
    if (shortest > longest) return;
    Repeats repeats = {window.items, window.count, sought_in(window, step), shortest};
    auto mark_length = [&](int token, int place) {
        atomic_max(mark_of(token), repeats.length_before(place, longest));
    };
    if (!mark_targets(repeats, mark_length)) return;
    change_marked(repeats, [&](float logit, int token, u32 length) {
        return contains(singles, token) ? logit : add(logit, -penalties[length]);
    });
}

// No token is listed twice, so this needs no marks.
CALLED void add_biases(const Step& step) {
    const float* amounts = row().job.floats + step.first;
    Listed listed(IdLists{step}[0]);
    listed.count = smaller<i64>(listed.count, step.last - step.first);
    mark_targets(listed, [](int, int) {});
    change_targets(
        listed, [](int, int place) { return place + 1; },
        [&](float logit, int, u32 mark) { return add(logit, amounts[mark - 1]); });
}

// Targets: the last token of phrases that end alike, once, if the sum of their amounts is not 0.
struct BiasedPhrases {
    Phrases all;
    const float* amounts;
    int count;

    INLINE int last_of(int place) const { return all.phrases[place][all.phrases[place].count - 1]; }

    // Returns the sum for the phrases from `first` on that end as it does, and whose lead matches.
    INLINE float total(int first) const {
        double sum = 0;
        int last = last_of(first);
        NOT_UNROLLED for (int place = first; place < count && last_of(place) == last; place++) {
            if (all.token(place) >= 0) sum += amounts[place];
        }
        return saturate(sum);
    }
    INLINE int token(int place) const {
        bool is_first = !place || last_of(place - 1) != last_of(place);
        return is_first && total(place) != 0 ? last_of(place) : -1;
    }
};

CALLED void bias_phrases(const Step& step) {
    int count = IdLists(step).count();
    BiasedPhrases biased = {{IdLists(step), count}, row().job.floats + step.first, count};
    if (!mark_targets(biased, [](int, int) {})) return;
    change_targets(
        biased, [](int, int place) { return place + 1; },
        [&](float logit, int, u32 mark) { return add(logit, biased.total(mark - 1)); });
}

INLINE float within_a_ramp(float change) { return clamp<float>(change, -LARGEST_RAMP, LARGEST_RAMP); }

CALLED void ramp(const Step& step) {
    const Step& since = (&step)[1];
    int age = age_of(since, 0);
    if (age < since.least || age >= since.below || age < step.origin) return;
    // Both factors are bounded, so that no product is 0 times infinity.
    float n = age - step.origin, power = fminf(powf(n / float(step.unit), float(step.power)), 1e30f);
    float steady = within_a_ramp(saturate(step.amount) * power);
    float share = expm1f(fminf(float(step.growth * n), 80));
    Listed listed(IdLists{step}[0]);
    mark_targets(listed, [](int, int) {});
    change_targets(
        listed, [](int, int) { return 1; },
        [&](float logit, int, u32) {
            return add(logit, within_a_ramp(steady + within_a_ramp(fabsf(logit) * share)));
        });
}

// Runs an edit on a row that is in float32.
CALLED void edit(const Step& step) {
    block_barrier();  // any thread may change any token of the block
    if (step.kind == PENALIZE_SEEN) {
        penalize_seen(step);
    } else if (step.kind == PENALIZE_REPEATS) {
        penalize_repeats(step);
    } else if (step.kind == BAN_REPEATS) {
        Ids window = window_of(step);
        Repeats repeats = {window.items, window.count, sought_in(window, step), int(step.length)};
        drop_targets(Unprotected<Repeats>(repeats, step));
    } else if (step.kind == BIAS_PHRASES) {
        bias_phrases(step);
    } else if (step.kind == RAMP) {
        ramp(step);
    } else if (step.kind == FILTER) {
        filter_tokens(step);
    } else if (step.kind == BIAS) {
        add_biases(step);
    } else if (step.kind == BAN && larger<i64>(row().position, 0) < step.until) {
        drop_targets(Phrases{IdLists(step), IdLists(step).count()});
    }
    block_barrier();
}
