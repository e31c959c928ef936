// Runs a `Filter`. `filter_tables.py` describes its tables.
#pragma once
#include "control.cuh"
#include "marks.cuh"

INLINE Ids list_at(i64 address, int number) {
    const int* bounds = in_global_memory((const int*)address);
    return {bounds + bounds[number], bounds[number + 1] - bounds[number]};
}

CALLED int folded(const Step& step, int symbol) {
    Ids cased = list_at(step.spellings, CASED);
    int place = cased.lower_bound(symbol);
    bool is_cased = place < cased.count && cased[place] == symbol;
    return is_cased ? list_at(step.spellings, FOLDED)[place] : symbol;
}

// Returns the first key in a range whose symbol at `depth` is `symbol` or more.
CALLED int first_key_from(const Step& step, int first, int end, int depth, int symbol) {
    Ids starts = list_at(step.table, KEY_STARTS), symbols = list_at(step.table, KEY_SYMBOLS);
    while (first < end) {
        int middle = (first + end) / 2;
        if (symbols[starts[middle] + depth] < symbol) first = middle + 1;
        else end = middle;
    }
    return first;
}

// Marks the block's own tokens in the spans of a key.
CALLED void mark_spans(const Step& step, int key) {
    Ids starts = list_at(step.table, SPAN_STARTS), by_text = list_at(step.spellings, BY_TEXT);
    NOT_UNROLLED for (int span = starts[key]; span < starts[key + 1]; span++) {
        int first = list_at(step.table, SPAN_FIRSTS)[span], end = list_at(step.table, SPAN_ENDS)[span];
        NOT_UNROLLED for (int rank = first + thread_index(); rank < end; rank += THREADS) {
            if (owns(by_text[rank])) atomic_max(mark_of(by_text[rank]), 1);
        }
    }
}

// Reads the output backwards, and narrows the sorted keys down to those that still match. Marks the
// tokens of each key that matches in full, and returns whether there was one.
CALLED bool mark_by_keys(const Step& step) {
    Ids starts = list_at(step.spellings, BYTE_STARTS), key_starts = list_at(step.table, KEY_STARTS);
    int first = 0, end = key_starts.count - 1, depth = 0, low_bits = 0, continued = 0;
    bool has_marks = false;
    NOT_UNROLLED for (int back = 1; back <= smaller(output_length(), history().count); back++) {
        int token = history()[history().count - back];
        if (token < 0 || token >= starts.count - 1) break;
        NOT_UNROLLED for (int place = starts[token + 1] - 1; place >= starts[token]; place--) {
            int byte = list_at(step.spellings, BYTES)[place];
            if (byte >> 6 == 2) {
                low_bits |= (byte & 63) << 6 * continued++;
                if (continued == LONGEST_SYMBOL) return has_marks;
                continue;
            }
            int symbol = folded(step, (256 + byte) << 6 * continued | low_bits);
            first = first_key_from(step, first, end, depth, symbol);
            end = first_key_from(step, first, end, depth, symbol + 1);
            depth++, low_bits = continued = 0;
            if (first < end && key_starts[first + 1] - key_starts[first] == depth) {
                mark_spans(step, first++);
                has_marks = true;
            }
            if (first == end) return has_marks;
        }
    }
    return has_marks;
}

// The tokens that a step chooses: those with a bit in its table, and those with a mark.
struct Chosen {
    Ids bits;
    int later_bits;
    bool has_marks;

    INLINE Chosen(const Step& step, bool has_marks)
        : bits(list_at(step.table, BITS)), later_bits(-step.chooses_rest), has_marks(has_marks) {}
    INLINE bool has_bit(int token) const {
        return (token >> 5 < bits.count ? bits[token >> 5] : later_bits) >> (token & 31) & 1;
    }
    INLINE bool has_mark(int token) const { return has_marks && *mark_of(token); }
};

// Returns whether some live token is not chosen.
CALLED bool spares_a_token(Chosen chosen) {
    return has_live_token([&](int token) { return !chosen.has_bit(token) && !chosen.has_mark(token); });
}

// Takes `loss` from the chosen tokens, clears the marks, and returns whether any is at +inf.
CALLED bool subtract(Chosen chosen, float loss) {
    float least = loss == INF ? -INF : LOWEST;
    bool meets_infinity = false;
    rewrite({true}, {true}, [&](float value, int token) {
        bool has_mark = chosen.has_mark(token);
        if (has_mark) *mark_of(token) = 0;
        if (!has_mark && !chosen.has_bit(token)) return value;
        meets_infinity |= value == INF;
        return fabsf(value) < INF ? fmaxf(value - loss, least) : value;
    });
    block_barrier();
    return max_over(TEAM, meets_infinity);
}

CALLED void filter_tokens(const Step& step) {
    while (true) {
        Chosen chosen(step, step.spellings && mark_by_keys(step));
        block_barrier();
        bool drops = step.penalty == 0 && spares_a_token(chosen);
        if (!subtract(chosen, drops ? INF : saturate(step.penalty))) return;
        keep_infinite(true);  // that drops all the tokens which were changed so far
        block_barrier();
    }
}
