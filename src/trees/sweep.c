/* The margin of the current point, and of every row one change from it, in one pass. */
#include "search.h"

typedef struct {
    int64_t feature;
    const double *current; /* the leaf that the point itself reaches */
    double *shifts;        /* differences between neighbouring cells, at the tree's output */
} Line;

static void locate(Search *s) {
    int64_t d = s->forest->n_features;
    for (int64_t feature = 0; feature < d; feature++)
        s->cells[feature] = s->point[feature] == STAY ? s->own[feature] : s->point[feature];
    s->cells[d] = s->own[d];
    memcpy(s->scores, s->forest->base, (size_t)s->forest->n_scores * sizeof(double));
    s->work += d;
}

static inline int64_t follow(const Search *s, const Node *node) {
    int64_t feature = s->forest->splits[node->split].feature;
    return node->child[side_of(s, node->split, s->cells[feature])];
}

static const double *add_tree(Search *s, const Tree *tree) {
    int64_t at = tree->root;
    for (; at >= 0; s->work++)
        at = follow(s, s->forest->nodes + at);
    const double *values = leaf_values(s->forest, at);
    for (int64_t j = 0; j < s->forest->width; j++)
        s->scores[tree->output + j] += values[j];
    return values;
}

double score_point(Search *s) {
    locate(s);
    for (int64_t tree = 0; tree < s->forest->n_trees; tree++)
        add_tree(s, s->forest->trees + tree);
    return margin_of(s->forest, s->scores);
}

/* The last cell, up to `last`, of the run that takes the same side as `first`. */
static inline int64_t end_of_run(const Search *s, int64_t index, int64_t first, int64_t last) {
    const Split *split = s->forest->splits + index;
    int side = side_of(s, index, first);
    if (split->mask < 0)
        return lesser(last, split->last[side]);
    while (first < last && side_of(s, index, first + 1) == side)
        first++;
    return first;
}

/* Send a span of one feature's cells down from a node, with all other features held. */
static void spread(Search *s, const Line *line, int64_t at, int64_t first, int64_t last) {
    const Forest *forest = s->forest;
    for (; at >= 0; s->work++) {
        const Node *node = forest->nodes + at;
        if (forest->splits[node->split].feature != line->feature) {
            at = follow(s, node);
            continue;
        }
        for (int64_t end; (end = end_of_run(s, node->split, first, last)) < last; first = end + 1)
            spread(s, line, node->child[side_of(s, node->split, first)], first, end);
        at = node->child[side_of(s, node->split, first)];
    }
    const double *values = leaf_values(forest, at);
    for (int64_t j = 0; values != line->current && j < forest->width; j++) {
        double shift = values[j] - line->current[j];
        line->shifts[first * forest->n_scores + j] += shift;
        if (last < s->legal[line->feature].last)
            line->shifts[(last + 1) * forest->n_scores + j] -= shift;
    }
}

/* Only the features on the point's own path can change a tree's leaf. */
static void sweep_tree(Search *s, int64_t index) {
    const Tree *tree = s->forest->trees + index;
    Line line = {0, add_tree(s, tree), s->shifts + tree->output};
    for (int64_t at = tree->root; at >= 0; at = follow(s, s->forest->nodes + at)) {
        line.feature = s->forest->splits[s->forest->nodes[at].split].feature;
        const Domain *legal = s->legal + line.feature;
        if (legal->state != FIXED && s->visited[line.feature] != index) {
            s->visited[line.feature] = index;
            spread(s, &line, at, legal->first, legal->last);
        }
    }
}

/* Sum one feature's differences into margins, and leave them zero for the next sweep. */
static void collect(Search *s, const Domain *legal) {
    int64_t m = s->forest->n_scores;
    memcpy(s->spare, s->scores, (size_t)m * sizeof(double));
    for (int64_t cell = legal->first; cell <= legal->last; cell++) {
        for (int64_t j = 0; j < m; j++) {
            s->spare[j] += s->shifts[cell * m + j];
            s->shifts[cell * m + j] = 0;
        }
        s->margins[cell] = margin_of(s->forest, s->spare);
    }
    s->work += (legal->last - legal->first) * m / 2;
}

/* Returns the point's margin, and sets `margins` for each legal cell. */
double sweep(Search *s) {
    locate(s);
    for (int64_t feature = 0; feature < s->forest->n_features; feature++)
        s->visited[feature] = -1;
    for (int64_t tree = 0; tree < s->forest->n_trees; tree++)
        sweep_tree(s, tree);
    for (int64_t feature = 0; feature < s->forest->n_features; feature++)
        if (s->legal[feature].state != FIXED)
            collect(s, s->legal + feature);
    return margin_of(s->forest, s->scores);
}
