#include "swaps.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const Swaps *swaps;
    int64_t row, output;
    double *scores; /* of this row's candidates */
    double *shared; /* the sum of the leaves that all of them reach */
    int64_t *spare;
} Descent;

/* Put the donors that go left first, and count them. */
static int64_t partition(const Descent *d, int64_t split, int64_t *donors, int64_t count) {
    const Swaps *s = d->swaps;
    const SwappedSplit how = s->splits[split];
    const uint8_t *sides = s->sides + how.start, own = s->own_sides[d->row * s->n_splits + split];
    const int64_t *bins =
        how.source < 0 ? NULL : s->bins + (how.source * s->n_rows + d->row) * s->n_donors;
    int64_t n_left = 0, n_right = 0;
    for (int64_t i = 0; i < count; i++) {
        const int64_t donor = donors[i], at = bins ? bins[donor] : donor;
        const int side = at < 0 ? own : sides[at];
        donors[n_left] = d->spare[n_right] = donor;
        n_left += !side;
        n_right += side;
    }
    memcpy(donors + n_left, d->spare, (size_t)n_right * sizeof *donors);
    return n_left;
}

static void descend(const Descent *d, int64_t at, int64_t *donors, int64_t count) {
    const Swaps *s = d->swaps;
    while (at >= 0) {
        const Node *node = s->nodes + at;
        if (s->splits[node->split].source == OWN_SIDE) {
            at = node->child[s->own_sides[d->row * s->n_splits + node->split]];
            continue;
        }
        const int64_t n_left = partition(d, node->split, donors, count);
        if (n_left > 0 && n_left < count) {
            descend(d, node->child[0], donors, n_left);
            donors += n_left;
            count -= n_left;
            at = node->child[1];
        } else {
            at = node->child[n_left == 0];
        }
    }
    for (int64_t k = 0; k < s->width; k++) {
        const double value = s->leaves[~at * s->width + k];
        if (count == s->n_donors)
            d->shared[d->output + k] += value;
        else
            for (int64_t i = 0; i < count; i++)
                d->scores[donors[i] * s->n_scores + d->output + k] += value;
    }
}

int add_swapped_leaves(const Swaps *s, double *scores) {
    int64_t *donors = malloc((size_t)(2 * s->n_donors + 1) * sizeof *donors);
    double *shared = malloc((size_t)s->n_scores * sizeof *shared);
    const int has_memory = donors && shared;
    for (int64_t row = 0; has_memory && row < s->n_rows; row++) {
        double *own = scores + row * s->n_donors * s->n_scores;
        Descent d = {s, row, 0, own, shared, donors + s->n_donors};
        memset(shared, 0, (size_t)s->n_scores * sizeof *shared);
        for (int64_t i = 0; i < s->n_donors; i++)
            donors[i] = i;
        for (int64_t tree = 0; tree < s->n_trees; tree++) {
            d.output = s->trees[tree].output;
            descend(&d, s->trees[tree].root, donors, s->n_donors);
        }
        for (int64_t i = 0; i < s->n_donors; i++)
            for (int64_t k = 0; k < s->n_scores; k++)
                own[i * s->n_scores + k] += shared[k];
    }
    free(donors);
    free(shared);
    return has_memory;
}
