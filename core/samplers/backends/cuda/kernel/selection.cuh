// Finds where a running sum down the ranks reaches a target, without sorting and without guessing.
//
// The weights go into bins by key. The bin with the edge becomes the new range of keys, and its
// tokens a list, until one key is left or so few tokens that all pairs can be compared.
#pragma once
#include "bins.cuh"
#include "lists.cuh"
#include "statistics.cuh"

// Tokens rank by their nearness to `centre`, and so by their value if that is +inf.
struct Ranking {
    float centre;
    Weights weights;
    float unit, extra;

    // A value above the centre is mirrored in it. Higher keys rank first.
    INLINE float key_of(float value) const { return fminf(centre + (centre - value), value); }

    // It is then cut to an integer, in the same way wherever it is used.
    INLINE float weight_of(float value) const { return fmaf(weights.of(value), unit, extra); }
};

// Every token weighs 1.
INLINE Ranking by_count(const Stage& stage, float centre) {
    return {centre, Weights(stage.top, stage.scale), 0, 1};
}

// The live tokens together weigh `UNIT`.
INLINE Ranking by_mass(const Stage& stage, float centre, Sums sums) {
    return {centre, Weights(stage.top, stage.scale), UNIT / sums.total(), 0.5f};
}

CALLED void weigh_into_bins(Stage stage, Ranking ranking, Bins bins) {
    u32 spare_bin = BINS + lane();
    auto weight_in_range = [&](float value) {
        bool counts = stage.is_live(value) & bins.keys.contains(ranking.key_of(value));
        return counts ? ranking.weight_of(value) : 0;
    };
    // A hit is a token whose addition has carried, or one too heavy to have been added at all.
    auto add_if_light = [&](float value, int) {
        float weight = weight_in_range(value);
        u32 light = weight < HIGH_WORD ? u32(weight) : 0;
        u32 bin = light ? bins.of(ranking.key_of(value)) : spare_bin;
        return add_to_low_word(bin, light) | (weight >= HIGH_WORD);
    };
    for_each_hit(stage, add_if_light, [&](float value, int) {
        // This adds a heavy token's whole weight, and for a light one just the carry.
        add_to_bin(bins.of(ranking.key_of(value)), fmaxf(ranking.weight_of(value), HIGH_WORD));
    });
}

// Returns the range of the keys in a bin, and appends their tokens unless the stage is a list.
CALLED Range collect_bin(Stage stage, Ranking ranking, Bins bins, u32 bin) {
    Range found;
    stage = from_value(stage, bins.floor_of(bin));
    auto is_in_bin = [&](float value, int) {
        return (bins.of(ranking.key_of(value)) == bin) & (value >= stage.low);
    };
    for_each_hit(stage, is_in_bin, [&](float value, int token) {
        if (!bins.keys.contains(ranking.key_of(value))) return;
        found.include(ranking.key_of(value));
        if (!stage.listed) append(value, token);
    });
    return range_over(stage.scope(), found);
}

// As `find_edge`, for a list of at most `FEW` entries.
CALLED float edge_among_few(Stage stage, Ranking ranking, Range keys, u64 target) {
    if (int place = thread_index(); place < stage.listed) {
        float value = shared().list[place].value, key = ranking.key_of(value);
        bool counts = stage.is_live(value) & keys.contains(key);
        shared().few_keys[place] = counts ? key : LOWEST;
        shared().few_weights[place] = counts ? u64(ranking.weight_of(value)) : 0;
    }
    block_barrier();
    int own = thread_index() / 4;
    float key = own < stage.listed ? shared().few_keys[own] : INF;
    u64 reached = 0;
    for (int other = thread_index() % 4; other < stage.listed; other += 4) {
        if (shared().few_keys[other] >= key) reached += shared().few_weights[other];
    }
    reached += from_lane(reached, lane() ^ 1);
    reached += from_lane(reached, lane() ^ 2);
    return from_sortable(max_over(BLOCK, sortable(reached >= target ? key : LOWEST)));
}

// Returns the highest key such that the live tokens from it up weigh `target`, or else `LOWEST`.
// The values under `floor` are left out.
CALLED float find_edge(Stage stage, Ranking ranking, u64 target, float floor) {
    stage = from_value(stage, floor);
    Range keys = {fmaxf(fminf(stage.low, ranking.key_of(stage.top)), LOWEST),
                  fminf(stage.top, ranking.centre)};
    NOT_UNROLLED while (!stage.listed || stage.listed > FEW) {
        Bins bins(keys);
        clear_bins();
        weigh_into_bins(stage, ranking, bins);
        FoundBin found = find_bin(stage.scope(), target);
        if (found.bin == NO_BIN) return LOWEST;
        keys = collect_bin(stage, ranking, bins, found.bin);
        if (keys.least == keys.most) return keys.least;
        target -= found.weight_before;
        stage = from_value(stage, keys.least);
        if (!stage.listed) stage.listed = join_lists(TEAM);
    }
    return edge_among_few(stage, ranking, keys, target);
}

// Returns a value that at least `count` live tokens reach, and seldom many more, or else
// `stage.low`. It needs no pass, because the segments' peaks are tokens too.
CALLED float bound_from_peaks(Stage stage, int count) {
    // A row may be padded with very low values, which would stretch the bins.
    Bins bins({fminf(fmaxf(stage.lowest_peak, stage.top - 64), stage.top), stage.top});
    clear_bins();
    int first_to_share = row().first_tile + PEAK_TILES;
    for_each_tile([&](int tile, float& peak) {
        if (tile < first_to_share && stage.is_live(peak)) add_to_low_word(bins.of(peak), 1);
    });
    u32 bin = find_bin(TEAM, count).bin;
    return bin < BINS - 1 ? bins.floor_of(bin) : stage.low;
}

// Returns the stage with only its best `count` tokens and their ties, as a list if they fit.
CALLED Stage keep_best(Stage stage, i64 count) {
    if (count <= 1) return from_value(stage, stage.top);
    if (!stage.listed) {
        stage = from_value(stage, bound_from_peaks(stage, count));
        if (count < LIST_ROOM) stage.listed = gather(stage);
    }
    stage.mass = 1;
    return from_value(stage, find_edge(stage, by_count(stage, INF), count, LOWEST));
}
