// The lists of token ids that come with a step, as `encoding.py` lays them out.
#pragma once
#include "shared.cuh"

struct Ids {
    const int* items;
    int count;

    INLINE int operator[](int place) const { return items[place]; }

    // Returns the first place with `id` or more. The ids must be sorted.
    INLINE int lower_bound(int id) const {
        int first = 0;
        for (int end = count; first < end;) {
            int middle = (first + end) / 2;
            if (items[middle] < id) first = middle + 1;
            else end = middle;
        }
        return first;
    }

    // Returns whether all of `run` stands here from `start` on.
    INLINE bool has_run_at(int start, Ids run) const {
        if (start < 0 || start + run.count > count) return false;
        int matched = 0;
        while (matched < run.count && items[start + matched] == run[matched]) matched++;
        return matched == run.count;
    }
};

CALLED bool contains(Ids sorted, int id) {
    int place = sorted.lower_bound(id);
    return place < sorted.count && sorted[place] == id;
}

struct IdLists {
    const int* bounds;

    INLINE explicit IdLists(const Step& step) : bounds(row().job.ids + step.lists) {}

    INLINE int count() const { return bounds[0] - 1; }
    INLINE Ids operator[](int list) const {
        return {bounds + bounds[list], bounds[list + 1] - bounds[list]};
    }
};
