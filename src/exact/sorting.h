/* Stable sorts of options by cost, which is never NaN. */
#ifndef SCFE_SORTING_H
#define SCFE_SORTING_H

#include "scorer_state.h"

#define FEW_TO_SORT 8
#define MOST_BUCKETS 1024

static void insertion_sort(Option *options, int64_t n) {
    for (int64_t at = 1; at < n; at++) {
        Option option = options[at];
        int64_t place = at;
        for (; place && option.cost < options[place - 1].cost; place--)
            options[place] = options[place - 1];
        options[place] = option;
    }
}

/* `spare` has room for half of them. */
static void merge_sort(Option *options, int64_t n, Option *spare) {
    if (n <= FEW_TO_SORT) {
        insertion_sort(options, n);
        return;
    }
    int64_t half = n / 2, left = 0, right = half;
    merge_sort(options, half, spare);
    merge_sort(options + half, n - half, spare);
    memcpy(spare, options, (size_t)half * sizeof(Option));
    for (Option *out = options; left < half; out++) {
        int takes_right = right < n && options[right].cost < spare[left].cost;
        *out = *(takes_right ? options + right : spare + left);
        right += takes_right, left += !takes_right;
    }
}

/* `spare` has room for all of them. Costs are spread fairly evenly, so dealing
 * the options into buckets leaves little to compare. */
static void sort_by_cost(Option *options, int64_t n, Option *spare) {
    double least = INFINITY, most = -INFINITY;
    for (int64_t at = 0; at < n; at++)
        least = lower_of(least, options[at].cost), most = higher_of(most, options[at].cost);
    int64_t n_buckets = lesser(n, MOST_BUCKETS), next[MOST_BUCKETS + 2];
    double scale = (double)(n_buckets - 1) / (most - least);
    if (n <= FEW_TO_SORT || !(scale > 0 && scale < INFINITY)) {
        merge_sort(options, n, spare);
        return;
    }
    memset(next, 0, (size_t)(n_buckets + 1) * sizeof *next);
    for (int64_t at = 0; at < n; at++) {
        spare[at] = options[at];
        next[1 + (int64_t)((options[at].cost - least) * scale)]++;
    }
    for (int64_t bucket = 0; bucket < n_buckets; bucket++)
        next[bucket + 1] += next[bucket];
    for (int64_t at = 0; at < n; at++)
        options[next[(int64_t)((spare[at].cost - least) * scale)]++] = spare[at];
    for (int64_t bucket = 0, first = 0; bucket < n_buckets; first = next[bucket++])
        if (next[bucket] - first > FEW_TO_SORT)
            merge_sort(options + first, next[bucket] - first, spare);
    insertion_sort(options, n);
}

#endif
