// The kernel: one launch runs a step for every row of a batch, each with its own chain.
//
// `shared.cuh` says how threads share a row, `stage.cuh` what they know of it, and
// `interpreter.cuh` runs the chain. `docs/kernels.md` explains the method.
#include "history.cuh"
#include "interpreter.cuh"
#include "mask.cuh"

// Writes the changed slots to the table, where no block reads them before the next launch.
INLINE void store_changes(const Launch& launch) {
    if (block_index() == 0 && thread_index() < launch.change_count) {
        const Job& job = launch.changes[thread_index()];
        launch.table[job.slot] = job;
    }
}

INLINE Job job_in(const Launch& launch, int slot) {
    const Job* job = launch.table + slot;
    NOT_UNROLLED for (int change = 0; change < launch.change_count; change++) {
        if (launch.changes[change].slot == slot) job = launch.changes + change;
    }
    return *job;
}

// Returns the job's steps, in shared memory if they fit.
INLINE const Step* fetch_steps(const Job& job) {
    if (job.step_count > SHARED_STEPS) return job.steps;
    int words = job.step_count * int(sizeof(Step) / 8);
    NOT_UNROLLED for (int word = thread_index(); word < words; word += THREADS) {
        ((i64*)shared().steps)[word] = ((const i64*)job.steps)[word];
    }
    return shared().steps;
}

// Returns a copy of the tokens that the job's steps may read.
INLINE Ids fetch_tokens(const Launch& launch, int number, const Job& job, Span span) {
    i64 reach = larger<i64>(job.prompt_reach, smaller<i64>(job.reach, span.position()));
    span = within_arrays(span, launch.history);
    i64 room = larger<i64>(launch.scratch.token_room, SHARED_TOKENS);
    int count = smaller(smaller(span.end - span.start + span.drafted(), reach), room);
    int* copy = shared().tokens;
    if (count > SHARED_TOKENS) copy = launch.scratch.tokens + block_index() * room;
    copy_tokens(launch, number, span, copy, count);
    return {copy, count};
}

// Fills in `row()` for the row with this number.
INLINE void start_row(const Launch& launch, int number) {
    int slot = clamp<i64>(entry(launch, launch.slots, number), 0, launch.table_size - 1);
    Span span = span_of(launch, number, slot);
    Job job = job_in(launch, slot);
    if (!(launch.task & RUN)) job.step_count = job.reach = job.prompt_reach = 0;
    job.steps = fetch_steps(job);
    Ids tokens = fetch_tokens(launch, number, job, span);

    if (thread_index() == 0) {
        Row& row = shared().row;
        int team = block_index() / launch.team_size;
        int tiles = (launch.logits.vocab + TILE - 1) / TILE;
        row.logits = (Logit*)entry(launch, launch.logits.addresses, number);
        row.token_stride = launch.logits.token_stride, row.vocab = launch.logits.vocab;
        row.wide = launch.scratch.wide + i64(team) * tiles * TILE;
        row.marks = launch.scratch.marks + i64(team) * tiles * TILE;
        row.team_size = launch.team_size, row.rank = block_index() % launch.team_size;
        row.first_tile = tiles * row.rank / row.team_size;
        row.end_tile = tiles * (row.rank + 1) / row.team_size;
        row.number = number;
        row.job = job, row.tokens = tokens.items, row.token_count = tokens.count;
        row.position = span.position(), row.has_drafts = span.drafted() > 0;
        row.random[0] = mix(job.key[0] + u32(row.position));
        row.random[1] = mix(job.key[1] + row.random[0]);
        float* logprob = launch.task & LOGPROB ? launch.logprobs + number : nullptr;
        if (logprob && row.rank == 0) *logprob = 0;
        row.logprob = job.is_greedy ? nullptr : logprob;
        if (row.rank == 0) store_newest(launch, number, span);
    }
    block_barrier();
}

KERNEL run_rows(KERNEL_ARGUMENT(Launch) launch) {
    store_changes(launch);
    shared().turns[thread_index()] = 0;
    // There is a team for each row, unless the scratch has room for fewer.
    NOT_UNROLLED for (int number = block_index() / launch.team_size; number < launch.rows;) {
        start_row(launch, number);
        if (launch.logits.known < launch.logits.vocab) drop_from(launch.logits.known);
        if (launch.masks.count) mask_row(launch, number);
        run_row(launch);
        barrier(TEAM);  // no block may leave while another reads its shared memory
        number = row().number + block_count() / launch.team_size;
        if (number < launch.rows) block_barrier();
    }
}
