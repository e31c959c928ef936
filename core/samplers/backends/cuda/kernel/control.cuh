// Tests on a row's tokens, and the text that a row is forced to write.
//
// Each block of a team has its own copy of the tokens, and so comes to the same answers by itself.
#pragma once
#include "id_lists.cuh"
#include "lists.cuh"
#include "scan.cuh"

constexpr int SEARCHED_AT_ONCE = 4 * THREADS;  // tokens, between two looks at whether one was found

INLINE Ids history() { return {row().tokens, row().token_count}; }
INLINE int output_length() { return clamp<i64>(row().position, 0, 0x7FFFFFFF); }

// Returns twice the length of the longest marker that ends here, and 1 more if it closes; or 0.
INLINE int marker_ending_at(const Step& test, int end) {
    IdLists markers(test);
    int best = 0;
    NOT_UNROLLED for (int number = 0; number < markers.count(); number++) {
        Ids marker = markers[number];
        if (history().has_run_at(end - marker.count, marker)) {
            best = larger(best, 2 * marker.count + (number >= test.open_count));
        }
    }
    return best;
}

// Returns an `Age` test's count `back` tokens ago, which is negative outside a block.
CALLED int age_of(const Step& test, int back) {
    if (!test.open_count) return output_length() - back;
    int length = history().count - back, first = larger<i64>(length - test.below, 0);
    NOT_UNROLLED for (int newest = length; newest > first; newest -= SEARCHED_AT_ONCE) {
        int oldest = larger(newest - SEARCHED_AT_ONCE, first);
        u64 found = 0;
        NOT_UNROLLED for (int end = newest - thread_index(); end > oldest && !found; end -= THREADS) {
            if (int score = marker_ending_at(test, end)) found = 2 * u64(end) + score % 2;
        }
        found = max_over(BLOCK, found);
        if (found) return found % 2 ? -1 : length - int(found / 2);
    }
    return -1;
}

CALLED bool loops(const Step& test, int back) {
    Ids tokens = history();
    int end = tokens.count - back;
    bool is_found = false;
    NOT_UNROLLED for (int period = test.min_period + thread_index(); period <= test.max_period;
                      period += THREADS) {
        i64 span = larger(period * test.repeats, test.min_span);
        if (span > smaller(output_length() - back, end)) break;
        int at = end - 1, first = end - span + period;
        while (at >= first && tokens[at] == tokens[at - period]) at--;
        is_found |= at < first;
    }
    return max_over(BLOCK, is_found);
}

// Returns whether the tests that follow a step held `back` tokens ago, unless it negates that.
CALLED bool all_hold(const Step& step, int back) {
    NOT_UNROLLED for (int number = 1; number <= step.test_count; number++) {
        const Step& test = (&step)[number];
        int age = test.kind == AGE ? age_of(test, back) : 0;
        bool is_met = test.kind == AGE ? age >= test.least && age < test.below : loops(test, back);
        if (!is_met) return step.negated;
    }
    return !step.negated;
}

// Returns whether the output ends in the middle of a UTF-8 character.
INLINE bool is_in_a_character(IdLists lists) {
    Ids listed = lists[SPLIT_TOKENS];
    int total = 0, most = smaller(smaller(LONGEST_WAIT, output_length()), history().count);
    NOT_UNROLLED for (int back = 0; back < most; back++) {
        int token = history()[history().count - 1 - back], place = listed.lower_bound(token);
        int lacking = place < listed.count && listed[place] == token ? lists[LACKING][place] : 0;
        total += lacking;
        if (lacking >= 0) break;
    }
    return total > 0;
}

// Returns the tokens that a `Force` would leave, which are none unless it is due.
CALLED Ids wanted_by(const Step& step) {
    Ids text = IdLists(step)[TEXT], none = {text.items, 0};
    int count = thread_index();  // a text has fewer tokens than a block has threads
    bool matches = !step.is_choice && count < text.count && count <= output_length() &&
                   history().has_run_at(history().count - count, {text.items, count});
    int written = max_over(BLOCK, matches ? count : 0), back = 0;
    while (back <= written && !all_hold(step, back)) back++;
    if (back > written) return none;
    if (!written && is_in_a_character(IdLists(step))) {
        if (output_length() < LONGEST_WAIT || !all_hold(step, LONGEST_WAIT)) return none;
    }
    return step.is_choice ? text : Ids{text.items + written, 1};
}

// Lists those of the tokens that are live in a row as it came, and returns their number.
CALLED int list_live(Ids tokens) {
    start_list();
    int token = thread_index() < tokens.count ? tokens[thread_index()] : -1;
    float value = owns(token) ? Values{false}.at(token) : -INF;
    if (value > -INF) append(value, token);
    return join_lists(TEAM);
}

// Leaves a stage that no other step has changed only what a `Force` wants. Returns whether it acts.
INLINE bool force(Stage& stage, const Step& step) {
    Ids wanted = wanted_by(step);
    if (!wanted.count) return false;
    scan_once(stage, false);
    stage.listed = list_live(wanted);
    if (!stage.listed) return false;
    Range values;
    for_each_listed(stage, [&](float value, int) { values.include(value); });
    stage.top = range_over(BLOCK, values).most, stage.is_pending = true;
    return true;
}
