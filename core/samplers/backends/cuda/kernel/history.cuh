// Finds a row's tokens, and copies those that its steps may read. The engine's own array may lie in
// host memory, so a block reads it only once.
//
// The values of a `History` are not trusted: each is clamped before it is used as an index.
#pragma once
#include "random.cuh"

struct Span {
    i64 slot, start, prompt_end, end, draft_start, draft_end;

    INLINE i64 drafted() const { return larger<i64>(draft_end - draft_start, 0); }
    INLINE i64 position() const { return end - prompt_end + drafted(); }
};

// Returns where the tokens lie for the row with this number, whose request is in `slot`.
INLINE Span span_of(const Launch& launch, int number, int slot) {
    const History& history = launch.history;
    auto field = [&](const Column& column, int index) {
        constexpr i64 LARGEST = i64(1) << 60;  // so that sums cannot overflow
        return clamp(entry(launch, column, index), -LARGEST, LARGEST);
    };
    i64 end = field(history.ends, number), draft_end = field(history.draft_ends, number);
    if (history.packed_slots) {
        i64 prompt_end = field(history.prompt_ends, smaller<i64>(slot, history.packed_slots - 1));
        return {slot, 0, prompt_end, end + 1 - draft_end, number + 1 - draft_end, number + 1};
    }
    return {field(history.slots, number),        field(history.starts, number),
            field(history.prompt_ends, number),  end,
            field(history.draft_starts, number), draft_end};
}

INLINE Span within_arrays(Span span, const History& history) {
    span.slot = clamp<i64>(span.slot, 0, history.slot_count - 1);
    span.end = clamp<i64>(span.end, 0, history.slot_count ? history.capacity : 0);
    span.start = clamp<i64>(span.start, 0, span.end);
    span.draft_end = clamp<i64>(span.draft_end, 0, history.draft_count);
    span.draft_start = clamp<i64>(span.draft_start, 0, span.draft_end);
    return span;
}

// An id beyond 32 bits is in no vocabulary. It is only compared with others, so its hash will do.
INLINE int as_id(i64 token) {
    return token == int(token) ? token : (mix(token >> 32) ^ u32(token)) | 0x80000000u;
}

// Puts the token that came with the launch in its place. No block reads it there before the next.
INLINE void store_newest(const Launch& launch, int number, Span span) {
    const History& history = launch.history;
    if (history.newest.width && span.end > span.start) {
        ((i64*)history.tokens.origin)[span.end - 1] = entry(launch, history.newest, number);
    }
}

// Copies the newest `count` tokens of a span that lies within the arrays.
INLINE void copy_tokens(const Launch& launch, int number, Span span, int* target, int count) {
    const History& history = launch.history;
    int drafted = smaller<i64>(span.drafted(), count), stored = count - drafted;
    int in_array = stored - (history.newest.width && stored);
    Column tokens = history.tokens;
    tokens.origin += span.slot * history.slot_stride + (span.end - stored) * tokens.stride;

    constexpr int LOADS = 8;  // that a thread has under way at a time
    for (int first = thread_index(); first < in_array; first += LOADS * THREADS) {
        i64 loaded[LOADS];
        UNROLLED for (int i = 0; i < LOADS; i++) {
            int place = first + i * THREADS;
            loaded[i] = place < in_array ? entry(launch, tokens, place) : 0;
        }
        UNROLLED for (int i = 0; i < LOADS; i++) {
            if (first + i * THREADS < in_array) target[first + i * THREADS] = as_id(loaded[i]);
        }
    }
    NOT_UNROLLED for (int place = in_array + thread_index(); place < count; place += THREADS) {
        target[place] = as_id(place < stored
                                  ? entry(launch, history.newest, number)
                                  : entry(launch, history.drafts, span.draft_end - count + place));
    }
}
