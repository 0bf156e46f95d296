/* Greedy searches, one change at a time. They give branch and bound a cost to beat, and they find
 * the answers that need too many changes for it. */
#include "search.h"

/* How many of the nearest target rows are scored, and from how many valid ones a descent starts.
 * More finds cheaper answers on plateaus, and takes longer. */
#define TARGET_ROWS_TRIED 32
#define TARGET_ROWS_USED 3
/* A climbing step must gain 1 / CLIMB_STEPS of the missing margin, or else this share of the best
 * gain on offer. Longer steps use fewer changes, and shorter ones cost less for each unit of gain.
 */
#define CLIMB_STEPS 3
#define SHARE_OF_BEST_GAIN 0.7
/* A climb stops when no move gains this share of the missing margin. Less would chase rounding. */
#define LEAST_PROGRESS 1e-9
/* Each step of a descent is charged this share of the margin, besides what it gives up. More
 * favours a few long steps, which is quicker and coarser. */
#define STEP_OVERHEAD 0.1
#define TINY 1e-12 /* keeps a divisor above zero */

/* ---- The margin of the point, and of every row one change from it, in one pass ---- */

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

static const double *add_tree(Search *s, const Tree *tree) {
    int64_t at = tree->root;
    for (; at >= 0; s->work++)
        at = follow(s, s->forest->nodes + at);
    const double *values = leaf_values(s->forest, at);
    for (int64_t j = 0; j < s->forest->width; j++)
        s->scores[tree->output + j] += values[j];
    return values;
}

static double score_point(Search *s) {
    locate(s);
    for (int64_t tree = 0; tree < s->forest->n_trees; tree++)
        add_tree(s, s->forest->trees + tree);
    return margin_of(s->forest, s->scores);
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
    const double *values = leaf_values(forest, at);
    for (int64_t j = 0; values != scan->current && j < forest->width; j++) {
        double shift = values[j] - scan->current[j];
        scan->shifts[first * forest->n_scores + j] += shift;
        if (last < s->legal[scan->feature].last)
            scan->shifts[(last + 1) * forest->n_scores + j] -= shift;
    }
}

/* Only the features on the point's own path can change a tree's leaf. */
static void scan_tree(Search *s, int64_t index) {
    const Tree *tree = s->forest->trees + index;
    FeatureScan scan = {0, add_tree(s, tree), s->shifts + tree->output};
    for (int64_t at = tree->root; at >= 0; at = follow(s, s->forest->nodes + at)) {
        scan.feature = s->forest->splits[s->forest->nodes[at].split].feature;
        const Domain *legal = s->legal + scan.feature;
        if (legal->state != FIXED && s->visited[scan.feature] != index) {
            s->visited[scan.feature] = index;
            route_span(s, &scan, at, legal->first, legal->last);
        }
    }
}

/* Sum one feature's differences into margins, and leave them zero for the next call. */
static void collect(Search *s, const Domain *legal) {
    int64_t m = s->forest->n_scores;
    memcpy(s->scratch, s->scores, (size_t)m * sizeof(double));
    for (int64_t bin = legal->first; bin <= legal->last; bin++) {
        for (int64_t j = 0; j < m; j++) {
            s->scratch[j] += s->shifts[bin * m + j];
            s->shifts[bin * m + j] = 0;
        }
        s->margins[bin] = margin_of(s->forest, s->scratch);
    }
    s->work += (legal->last - legal->first) * m / 2;
}

/* Returns the point's margin, and sets `margins` for each legal bin. */
double score_neighbours(Search *s) {
    locate(s);
    for (int64_t feature = 0; feature < s->forest->n_features; feature++)
        s->visited[feature] = -1;
    for (int64_t tree = 0; tree < s->forest->n_trees; tree++)
        scan_tree(s, tree);
    for (int64_t feature = 0; feature < s->forest->n_features; feature++)
        if (s->legal[feature].state != FIXED)
            collect(s, s->legal + feature);
    return margin_of(s->forest, s->scores);
}

/* ---- The searches ---- */

typedef struct {
    int64_t feature, bin;
    double merit;
} Step;

static const Step NO_STEP = {-1, STAY, -INFINITY};

static inline void consider(Step *best, int64_t feature, int64_t bin, double merit) {
    if (merit > best->merit)
        *best = (Step){feature, bin, merit};
}

static inline double at_point(const Search *s, const double *table, int64_t feature) {
    return s->point[feature] == STAY ? 0 : table[s->point[feature]];
}

static int may_move(const Search *s, int64_t feature, int64_t n_changes) {
    return s->legal[feature].state != FIXED &&
           (s->point[feature] != STAY || n_changes < s->batch->max_changes);
}

/* Whether a bin is legal, given how much of the ball's radius the other features leave. */
static inline int fits(const Search *s, int64_t bin, double room) {
    return s->cost[bin] < INFINITY && s->ball_use[bin] <= room;
}

/* After score_neighbours: keep each feature's cheapest valid move. Returns the greatest margin
 * that one move reaches. */
static double keep_neighbours(Search *s) {
    int64_t n_changes = changes_in(s, s->point);
    double room = s->batch->radius - ball_use_of(s, s->point), highest = -INFINITY;
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        if (!may_move(s, feature, n_changes))
            continue;
        Step step = NO_STEP;
        double own_room = room + at_point(s, s->ball_use, feature);
        for (int64_t bin = s->legal[feature].first; bin <= s->legal[feature].last; bin++) {
            if (!fits(s, bin, own_room))
                continue;
            highest = higher_of(highest, s->margins[bin]);
            if (s->margins[bin] >= 0)
                consider(&step, feature, bin, -s->cost[bin]);
        }
        if (step.feature >= 0) {
            int64_t before = s->point[feature];
            s->point[feature] = step.bin;
            keep(s, s->point);
            s->point[feature] = before;
        }
    }
    return highest;
}

/* The move that gains most for its cost, among those that gain at least `least_gain`. */
static Step best_gain(const Search *s, double margin, double least_gain) {
    int64_t n_changes = changes_in(s, s->point);
    double room = s->batch->radius - ball_use_of(s, s->point);
    Step step = NO_STEP;
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        if (!may_move(s, feature, n_changes))
            continue;
        double current_cost = at_point(s, s->cost, feature),
               own_room = room + at_point(s, s->ball_use, feature);
        for (int64_t bin = s->legal[feature].first; bin <= s->legal[feature].last; bin++) {
            double gain = lower_of(s->margins[bin], 0) - margin;
            if (gain >= least_gain && fits(s, bin, own_room))
                consider(&step, feature, bin, gain / higher_of(s->cost[bin] - current_cost, TINY));
        }
    }
    return step;
}

/* From the cheapest legal row, raise the margin until it is valid, and then descend. */
void climb(Search *s) {
    int64_t spare_changes = s->batch->max_changes - s->n_forced;
    for (int64_t rank = 0; rank < s->forest->n_features; rank++) {
        int64_t feature = s->by_min_cost[rank].index;
        const Domain *legal = s->legal + feature;
        int lowers_cost =
            legal->state == FREE && legal->min_cost < 0 && spare_changes-- > EXACT_CHANGES;
        s->point[feature] = legal->state == MOVED || lowers_cost ? s->best_bin[feature] : STAY;
    }
    do {
        double margin = score_neighbours(s), highest = keep_neighbours(s);
        if (margin >= 0) {
            descend(s);
            return;
        }
        /* Each step must close a fair part of the gap, or the cap is used up on small gains. */
        double reach = lower_of(highest, 0) - margin;
        double steps = (double)lesser(s->batch->max_changes - changes_in(s, s->point), CLIMB_STEPS);
        if (!(reach > LEAST_PROGRESS * -margin))
            return;
        Step step = best_gain(s, margin,
                              lower_of(-margin / higher_of(steps, 1), SHARE_OF_BEST_GAIN * reach));
        if (step.feature < 0)
            return;
        s->point[step.feature] = step.bin;
        drop_costly_bins(s);
    } while (has_work_left(s));
}

/* The margin if a changed feature went back to the row's own value. */
static double margin_on_return(Search *s, int64_t feature) {
    int64_t own = s->own[feature], bin = s->point[feature];
    const Domain *legal = s->legal + feature;
    if (legal->state != FIXED && own >= legal->first && own <= legal->last)
        return s->margins[own];
    s->point[feature] = STAY;
    double margin = score_point(s);
    s->point[feature] = bin;
    return margin;
}

/* The valid move that saves most for the margin that it gives up. With too many changes, undoing
 * one comes first. */
static Step best_saving(Search *s, double margin) {
    int64_t n_changes = changes_in(s, s->point);
    double room = higher_of(s->batch->radius - ball_use_of(s, s->point), 0);
    double overhead = STEP_OVERHEAD * margin + TINY;
    int over_cap = n_changes > s->batch->max_changes;
    Step undo = NO_STEP, shift = NO_STEP;
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        double current_cost = at_point(s, s->cost, feature),
               own_room = room + at_point(s, s->ball_use, feature);
        const Domain *legal = s->legal + feature;
        if (s->point[feature] != STAY && legal->state != MOVED && (current_cost > 0 || over_cap)) {
            double after = margin_on_return(s, feature);
            if (after >= 0)
                consider(&undo, feature, STAY,
                         (over_cap ? 1 : current_cost) / (higher_of(margin - after, 0) + overhead));
        }
        if (!may_move(s, feature, n_changes) || current_cost <= legal->min_cost)
            continue;
        for (int64_t bin = legal->first; bin <= legal->last; bin++)
            if (s->margins[bin] >= 0 && s->cost[bin] < current_cost && fits(s, bin, own_room))
                consider(&shift, feature, bin,
                         (current_cost - s->cost[bin]) /
                             (higher_of(margin - s->margins[bin], 0) + overhead));
    }
    return undo.feature >= 0 && (over_cap || undo.merit >= shift.merit) ? undo : shift;
}

/* From a valid point whose neighbours were just scored, lower the cost while it stays valid. */
void descend(Search *s) {
    for (double margin = margin_of(s->forest, s->scores); margin >= 0;
         margin = score_neighbours(s)) {
        keep(s, s->point);
        Step step = best_saving(s, margin);
        if (step.feature < 0)
            return;
        s->point[step.feature] = step.bin;
        if (!has_work_left(s)) {
            keep(s, s->point);
            return;
        }
    }
}

/* Move the point to a target row, as far as the rules allow. */
static void move_to_target_row(Search *s, int64_t target) {
    int64_t d = s->forest->n_features;
    for (int64_t feature = 0; feature < d; feature++) {
        const Domain *legal = s->legal + feature;
        int64_t bin = s->batch->target_bins[target * d + feature];
        s->point[feature] = legal->state == MOVED ? s->best_bin[feature] : STAY;
        if (legal->state == FIXED || bin < 0 || bin == s->own[feature])
            continue;
        bin = lesser(greater(bin, legal->first), legal->last);
        if (s->cost[bin] < INFINITY)
            s->point[feature] = bin;
    }
    s->work += d;
}

/* Descend from the nearest target rows that are valid. This finds answers where no single change
 * raises the margin, so that climbing fails. */
void start_from_target_rows(Search *s) {
    int64_t n_target_rows = s->batch->n_target_rows, used = 0;
    for (int64_t target = 0; target < n_target_rows; target++) {
        move_to_target_row(s, target);
        s->target_order[target] = (Ranked){cost_of(s, s->point), target};
    }
    sort_ranked(s->target_order, n_target_rows);
    for (int64_t rank = 0; rank < lesser(n_target_rows, TARGET_ROWS_TRIED); rank++) {
        if (used == TARGET_ROWS_USED || !has_work_left(s))
            return;
        move_to_target_row(s, s->target_order[rank].index);
        if (score_point(s) >= 0) {
            score_neighbours(s);
            descend(s);
            used++;
        }
    }
}
