/* The margin of the point, and of the rows one change from it, in one pass through the forest. */
#include "search.h"

typedef struct {
    int64_t feature;
    const double *current; /* the leaf that the point itself reaches */
    double *shifts;        /* differences between neighbouring bins, at the tree's output */
} FeatureScan;

static void locate(Search *s) {
    int64_t d = s->forest->n_features;
    for (int64_t feature = 0; feature < d; feature++)
        s->bins[feature] = s->point[feature] == STAY ? s->own[feature] : s->point[feature];
    s->bins[d] = s->own[d];
    memcpy(s->scores, s->forest->base, (size_t)s->forest->n_scores * sizeof(double));
    s->scores[0] -= s->required_margin;
    s->work += d;
}

static inline int64_t follow(const Search *s, const Node *node) {
    int64_t feature = s->forest->splits[node->split].feature;
    return node->child[side_of(s, node->split, s->bins[feature])];
}

/* Set `reached` to the point's leaf in each tree. All the trees go down a level at a time, so that
 * one need not wait for the memory of another. */
static void find_leaves(Search *s) {
    const Forest *forest = s->forest;
    int64_t *restrict reached = s->reached, *restrict unfinished = s->unfinished, count = 0;
    for (int64_t tree = 0; tree < forest->n_trees; tree++) {
        unfinished[count] = tree;
        count += (reached[tree] = forest->trees[tree].root) >= 0;
    }
    for (int64_t n_walking; (n_walking = count) > 0; s->work += n_walking) {
        count = 0;
        for (int64_t i = 0; i < n_walking; i++) {
            int64_t tree = unfinished[count] = unfinished[i];
            count += (reached[tree] = follow(s, forest->nodes + reached[tree])) >= 0;
        }
    }
}

double score_point(Search *s) {
    const Forest *forest = s->forest;
    locate(s);
    find_leaves(s);
    for (int64_t tree = 0; tree < forest->n_trees; tree++)
        for (int64_t j = 0; j < forest->width; j++)
            s->scores[forest->trees[tree].output + j] += leaf_values(forest, s->reached[tree])[j];
    return margin_of(forest, s->scores);
}

/* The last bin, up to `last`, of the run that takes the same side as `first`. */
static inline int64_t end_of_run(const Search *s, int64_t index, int64_t first, int64_t last) {
    const Split *split = s->forest->splits + index;
    int side = side_of(s, index, first);
    if (split->mask < 0)
        return lesser(last, split->last[side]);
    while (first < last && side_of(s, index, first + 1) == side)
        first++;
    return first;
}

/* Send a span of one feature's bins down from a node, with all other features held. */
static void route_span(Search *s, const FeatureScan *scan, int64_t at, int64_t first,
                       int64_t last) {
    const Forest *forest = s->forest;
    for (; at >= 0; s->work++) {
        const Node *node = forest->nodes + at;
        if (forest->splits[node->split].feature != scan->feature) {
            at = follow(s, node);
            continue;
        }
        for (int64_t end; (end = end_of_run(s, node->split, first, last)) < last; first = end + 1)
            route_span(s, scan, node->child[side_of(s, node->split, first)], first, end);
        at = node->child[side_of(s, node->split, first)];
    }
    /* Each feature has one more place than bins, for the end of its last span. */
    double *start = scan->shifts + (first + scan->feature) * forest->n_scores;
    double *end = scan->shifts + (last + 1 + scan->feature) * forest->n_scores;
    for (int64_t j = 0; j < forest->width; j++) {
        double shift = leaf_values(forest, at)[j] - scan->current[j];
        start[j] += shift;
        end[j] -= shift;
    }
}

/* Only the features on the point's own path can change a tree's leaf. Each split on that path sends
 * some of a feature's bins elsewhere, and `on_path` holds the rest. */
static void scan_tree(Search *s, int64_t index) {
    const Forest *forest = s->forest;
    const Tree *tree = forest->trees + index;
    FeatureScan scan = {0, leaf_values(forest, s->reached[index]), s->shifts + tree->output};
    for (int64_t at = tree->root; at >= 0;) {
        const Node *node = forest->nodes + at;
        const Split *split = forest->splits + node->split;
        int64_t feature = scan.feature = split->feature;
        int near = side_of(s, node->split, s->bins[feature]);
        Span span = (s->visited[feature] == index ? s->on_path : s->scanned)[feature];
        s->visited[feature] = index;
        s->on_path[feature] = NO_BINS;
        if (split->mask < 0) {
            s->on_path[feature] = on_side(span, split, near);
            span = on_side(span, split, !near);
            at = node->child[!near];
        }
        if (span.first <= span.last)
            route_span(s, &scan, at, span.first, span.last);
        at = node->child[near];
    }
}

/* Sum one feature's differences into margins, and leave them zero for the next call. */
static void collect(Search *s, int64_t feature) {
    int64_t m = s->forest->n_scores;
    Span span = s->scanned[feature];
    double *shifts = s->shifts + feature * m, score = s->scores[0];
    memcpy(s->scratch, s->scores, (size_t)m * sizeof(double));
    for (int64_t bin = span.first; bin <= span.last; bin++) {
        s->scratch[0] = score += shifts[bin * m];
        for (int64_t j = 1; j < m; j++)
            s->scratch[j] += shifts[bin * m + j];
        s->margins[bin] = m == 1 ? score : margin_of(s->forest, s->scratch);
    }
    memset(shifts + span.first * m, 0, (size_t)((span.last - span.first + 2) * m) * sizeof(double));
    s->work += (span.last - span.first) * m / 2;
}

/* Returns the point's margin, and sets `margins` for each bin in `scanned`. */
double score_neighbours(Search *s) {
    int64_t d = s->forest->n_features;
    double margin = score_point(s);
    s->scanned[d] = NO_BINS;
    for (int64_t feature = 0; feature <= d; feature++)
        s->visited[feature] = -1;
    for (int64_t tree = 0; tree < s->forest->n_trees; tree++)
        scan_tree(s, tree);
    for (int64_t feature = 0; feature < d; feature++)
        if (s->scanned[feature].first <= s->scanned[feature].last)
            collect(s, feature);
    return margin;
}
