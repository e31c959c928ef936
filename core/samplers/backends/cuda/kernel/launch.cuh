// What the host tells the kernel. `launch.py` has the same structs.
#pragma once
#include "numbers.cuh"

// An array of integers, in whichever form the host had it.
struct Column {
    i64 origin;  // an address, an offset into the cargo, or the first value of a sequence
    i64 stride;  // in bytes, or the difference between the values of a sequence
    int width;   // 4 or 8 bytes. It is 0 for a sequence, which is not in memory
    int is_cargo;
};

// The request in one slot of the table. All zeros is a vacant slot.
struct Job {
    const Step* steps;
    const float* floats;  // the steps' lists, as `encoding.py` lays them out
    const int* ids;
    int step_count;
    int reach;         // how many of the newest tokens the steps may read
    int prompt_reach;  // the same, for the steps that read the prompt too
    int is_greedy;
    u32 key[2];  // of the random streams
    int ring;    // where a rule with memory keeps its number, or 0
    int slot;
};

// Where each row's tokens lie. The columns are the fields of `samplers.History`.
struct History {
    Column tokens;  // those of slot 0
    i64 slot_stride, slot_count, capacity, draft_count;
    Column drafts, slots, starts, prompt_ends, ends, draft_starts, draft_ends;
    // If this is in memory, each row's last stored token is here, and not yet in `tokens`.
    Column newest;
    // In an engine's packed form, `ends` has positions, `draft_ends` has numbers of drafts, and
    // `prompt_ends` goes by slot and has this many entries. It is 0 in any other form.
    i64 packed_slots;
};

// The mask `table[entries[i]]` belongs to the row `rows[i]`.
struct Masks {
    const u32* table;
    int count, words;
    Column rows, entries, end_tokens;
};

// Each array has a part for each team, or for `tokens` each block.
struct Scratch {
    u32* marks;   // a count for each token. They are all zero between edits
    float* wide;  // a half-precision row in float32, so that it is rounded only once
    int* tokens;  // a history that is too long for shared memory
    i64 token_room;
};

// The rings of `draw_state.py`.
struct Rings {
    i64* positions;
    float* numbers;
    // If this is not null, a request may have several rows. The kernel then leaves the rings as
    // they are, and puts each row's new number here.
    float* new_numbers;
};

struct LogitRows {
    Column addresses;
    i64 token_stride;  // from one logit of a row to the next
    int vocab, known;  // the tokens from `known` on are dropped first
    // Where this is not -1, the row is left with only the drawn token, or else with this one.
    Column forced;
};

struct Launch {
    int task, rows, team_size;
    i64* drawn;
    float* logprobs;  // of the drawn tokens, if the task has `LOGPROB`
    LogitRows logits;

    Job* table;
    int table_size, change_count;
    Column slots;
    History history;
    Masks masks;
    Scratch scratch;
    Rings rings;

    // The driver copies this struct at the launch, so what it carries costs no upload.
    const char* uploaded_cargo;  // takes the place of `cargo` if that is too small
    Job changes[MOST_CHANGES];   // slots that have yet to be written to the table
    char cargo[CARGO_BYTES];
};

// Returns one entry of a column. It has no branch, so that several columns load at the same time.
INLINE i64 entry(const Launch& launch, const Column& column, i64 index) {
    const char* cargo = launch.uploaded_cargo ? launch.uploaded_cargo : launch.cargo;
    i64 place = (column.is_cargo ? i64(cargo) : 0) + column.origin + index * column.stride;
    int low = column.width ? ((const int*)place)[0] : int(place);
    int high = column.width == 8 ? ((const int*)place)[1] : int(place >> 32);
    return column.width == 4 ? low : i64(u64(u32(high)) << 32 | u32(low));
}
