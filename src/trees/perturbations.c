/* `Robust`'s tolerance. The search scores each move where it falls shortest, so its bounds still
 * hold, and it keeps an answer only if the whole box out to the longest moves does. */
#include "search.h"

/* A continuous move's short end lies this far inside its bin, in scaled units. */
#define GAP 1e-6
/* Into which one box may be cut. More keeps closer answers, and takes longer to refuse one. */
#define MOST_BOXES 200

/* As `perturbed_ends` in scfe/_problem/perturbations.py. `way` is -1 for short, and +1 for far. */
static double perturbed(const FeatureGrid *grid, double own, double code, int way) {
    const double error = grid->tolerance * (code - own);
    return code + way * (grid->is_whole ? trunc(error * (1 + 1e-12)) : error);
}

int64_t short_bin(const Search *s, int64_t feature, double own, double code) {
    return bin_of(s->forest, feature, perturbed(s->batch->grids + feature, own, code, -1));
}

/* The value whose short end lies on one edge of a bin: the low one for a `side` of -1. */
double stretched_edge(const FeatureGrid *grid, double own, double edge, int side) {
    const double kept = 1 - grid->tolerance * (1 + 1e-12);
    if (!grid->is_whole)
        return own + (edge - side * GAP * grid->scale - own) / kept;
    /* The whole moves end at `last`. The edge is rounded first, for a tiny one would be lost in the
     * difference. A whole move of n falls short to ceil(kept * n). */
    const double last = side * floor(side * edge) - own;
    return own + (side * last >= 0 ? last / kept : (last + side) / kept - side * 1e-9);
}

int withstands_perturbations(Search *s, const int64_t *point) {
    const int64_t d = s->forest->n_features;
    int64_t *first = s->box.first, *last = s->box.last;
    for (int64_t j = 0; j < d; j++) {
        first[j] = last[j] = point[j] == STAY ? s->own[j] : point[j];
        if (point[j] != STAY && s->batch->grids[j].tolerance > 0) {
            const double far = perturbed(s->batch->grids + j, s->codes[j], s->code[point[j]], 1);
            const int64_t bin = bin_of(s->forest, j, far);
            first[j] = lesser(first[j], bin), last[j] = greater(last[j], bin);
        }
    }
    first[d] = last[d] = s->own[d];
    s->box.unbinned_sides = s->unbinned_sides, s->box.required = s->least_margin;
    narrow_forest(&s->box);
    const int holds = box_holds(&s->box, MOST_BOXES);
    s->work += 4 * s->forest->n_trees + (MOST_BOXES - s->box.boxes_left) * s->box.n_nodes;
    return holds;
}
