/* A forest on one box of bins. */
#ifndef SCFE_BOXES_FOREST_H
#define SCFE_BOXES_FOREST_H

#include "boxes.h"

typedef struct {
    const Forest *forest;
    const uint8_t *unbinned_sides;
    int64_t *first, *last; /* each feature's bins */
    Node *nodes;           /* those that cut the row's widest box */
    Tree *open;            /* their trees, in an order that puts those still cut first */
    int64_t n_nodes, n_open;
    double *least, *most; /* of one tree's leaves in the box */
    double *totals;
    double *settled; /* for each depth, the scores of the trees that the box no longer cuts */
    double required;
    int64_t boxes_left;
} BinBox;

/* Returns 0 if memory ran out. `close_box` is needed either way. */
int open_box(BinBox *box, const Forest *forest);
void close_box(BinBox *box);

/* Cut the forest down to what matters inside the box, which may then only shrink. */
void narrow_forest(BinBox *box);
/* Whether its margin is `required` or more everywhere, as far as `budget` cuts can show. */
int box_holds(BinBox *box, int64_t budget);

static inline int64_t bin_of(const Forest *forest, int64_t feature, double code) {
    const int64_t start = forest->bin_start[feature], n = forest->bin_start[feature + 1] - start;
    return start + count_under(forest->bin_high + start, n - 1, code);
}

#endif
