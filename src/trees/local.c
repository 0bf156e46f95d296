/* Greedy searches, one change at a time. They give branch and bound a cost to beat, and they find
 * the answers that need too many changes for it. */
#include "search.h"

#define ANCHORS_TRIED 32
#define ANCHORS_USED 3

typedef struct {
    int64_t feature, cell;
    double merit;
} Step;

static const Step NO_STEP = {-1, STAY, -INFINITY};

static inline void consider(Step *best, int64_t feature, int64_t cell, double merit) {
    if (merit > best->merit)
        *best = (Step){feature, cell, merit};
}

static inline double held(const Search *s, const double *table, int64_t feature) {
    return s->point[feature] == STAY ? 0 : table[s->point[feature]];
}

static int may_move(const Search *s, int64_t feature, int64_t n_changes) {
    return s->legal[feature].state != FIXED &&
           (s->point[feature] != STAY || n_changes < s->batch->max_changes);
}

/* Whether a cell is legal, given how much of the radius the other features leave. */
static inline int fits(const Search *s, int64_t cell, double room) {
    return s->cost[cell] < INFINITY && s->size[cell] <= room;
}

/* After a sweep: keep each feature's cheapest valid move. Returns the greatest margin in reach. */
static double keep_neighbours(Search *s) {
    int64_t n_changes = changes_in(s, s->point);
    double room = s->batch->radius - size_of(s, s->point), highest = -INFINITY;
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        if (!may_move(s, feature, n_changes))
            continue;
        Step step = NO_STEP;
        double own_room = room + held(s, s->size, feature);
        for (int64_t cell = s->legal[feature].first; cell <= s->legal[feature].last; cell++) {
            if (!fits(s, cell, own_room))
                continue;
            highest = higher_of(highest, s->margins[cell]);
            if (s->margins[cell] >= 0)
                consider(&step, feature, cell, -s->cost[cell]);
        }
        if (step.feature >= 0) {
            int64_t before = s->point[feature];
            s->point[feature] = step.cell;
            keep(s, s->point);
            s->point[feature] = before;
        }
    }
    return highest;
}

/* The move that gains most for its cost, among those that gain at least `least_gain`. */
static Step steepest(const Search *s, double margin, double least_gain) {
    int64_t n_changes = changes_in(s, s->point);
    double room = s->batch->radius - size_of(s, s->point);
    Step step = NO_STEP;
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        if (!may_move(s, feature, n_changes))
            continue;
        double paid = held(s, s->cost, feature), own_room = room + held(s, s->size, feature);
        for (int64_t cell = s->legal[feature].first; cell <= s->legal[feature].last; cell++) {
            double gain = lower_of(s->margins[cell], 0) - margin;
            if (gain >= least_gain && fits(s, cell, own_room))
                consider(&step, feature, cell, gain / higher_of(s->cost[cell] - paid, 1e-12));
        }
    }
    return step;
}

/* From the cheapest legal row, raise the margin until it is valid, and then descend. */
void climb(Search *s) {
    int64_t spare_changes = s->batch->max_changes - s->n_forced;
    for (int64_t rank = 0; rank < s->forest->n_features; rank++) {
        int64_t feature = s->by_price[rank].index;
        const Domain *legal = s->legal + feature;
        int pays = legal->state == FREE && legal->price < 0 && spare_changes-- > 2;
        s->point[feature] = legal->state == MOVED || pays ? s->best_cell[feature] : STAY;
    }
    do {
        double margin = sweep(s), highest = keep_neighbours(s);
        if (margin >= 0) {
            descend(s);
            return;
        }
        /* A step must do its share of the work, or the changes run out on small gains. */
        double reach = lower_of(highest, 0) - margin;
        double steps = (double)lesser(s->batch->max_changes - changes_in(s, s->point), 3);
        if (!(reach > 1e-9 * -margin))
            return;
        Step step = steepest(s, margin, lower_of(-margin / higher_of(steps, 1), 0.7 * reach));
        if (step.feature < 0)
            return;
        s->point[step.feature] = step.cell;
        drop_dear_cells(s);
    } while (has_work_left(s));
}

/* The margin if a changed feature went back to the row's own value. */
static double margin_on_return(Search *s, int64_t feature) {
    int64_t own = s->own[feature], cell = s->point[feature];
    const Domain *legal = s->legal + feature;
    if (legal->state != FIXED && own >= legal->first && own <= legal->last)
        return s->margins[own];
    s->point[feature] = STAY;
    double margin = score_point(s);
    s->point[feature] = cell;
    return margin;
}

/* The valid move that saves most for the margin that it gives up. With too many changes, undoing
 * one comes first. */
static Step thriftiest(Search *s, double margin) {
    int64_t n_changes = changes_in(s, s->point);
    double room = higher_of(s->batch->radius - size_of(s, s->point), 0);
    double toll = 0.1 * margin + 1e-12; /* favours long steps over many short ones */
    int crowded = n_changes > s->batch->max_changes;
    Step undo = NO_STEP, shift = NO_STEP;
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        double paid = held(s, s->cost, feature), own_room = room + held(s, s->size, feature);
        const Domain *legal = s->legal + feature;
        if (s->point[feature] != STAY && legal->state != MOVED && (paid > 0 || crowded)) {
            double after = margin_on_return(s, feature);
            if (after >= 0)
                consider(&undo, feature, STAY,
                         (crowded ? 1 : paid) / (higher_of(margin - after, 0) + toll));
        }
        if (!may_move(s, feature, n_changes) || paid <= legal->price)
            continue;
        for (int64_t cell = legal->first; cell <= legal->last; cell++)
            if (s->margins[cell] >= 0 && s->cost[cell] < paid && fits(s, cell, own_room))
                consider(&shift, feature, cell,
                         (paid - s->cost[cell]) / (higher_of(margin - s->margins[cell], 0) + toll));
    }
    return undo.feature >= 0 && (crowded || undo.merit >= shift.merit) ? undo : shift;
}

/* From a valid point that was just swept, lower the cost for as long as it stays valid. */
void descend(Search *s) {
    for (double margin = margin_of(s->forest, s->scores); margin >= 0; margin = sweep(s)) {
        keep(s, s->point);
        Step step = thriftiest(s, margin);
        if (step.feature < 0)
            return;
        s->point[step.feature] = step.cell;
        if (!has_work_left(s)) {
            keep(s, s->point);
            return;
        }
    }
}

/* Move to an anchor, as far as the row's constraints allow. */
static void adopt(Search *s, int64_t anchor) {
    int64_t d = s->forest->n_features;
    for (int64_t feature = 0; feature < d; feature++) {
        const Domain *legal = s->legal + feature;
        int64_t cell = s->batch->anchors[anchor * d + feature];
        s->point[feature] = legal->state == MOVED ? s->best_cell[feature] : STAY;
        if (legal->state == FIXED || cell < 0 || cell == s->own[feature])
            continue;
        cell = lesser(greater(cell, legal->first), legal->last);
        if (s->cost[cell] < INFINITY)
            s->point[feature] = cell;
    }
    s->work += d;
}

/* Descend from the nearest anchors that are valid. This crosses plateaus that stop a climb. */
void start_from_anchors(Search *s) {
    int64_t n_anchors = s->batch->n_anchors, used = 0;
    for (int64_t anchor = 0; anchor < n_anchors; anchor++) {
        adopt(s, anchor);
        s->anchor_order[anchor] = (Ranked){cost_of(s, s->point), anchor};
    }
    sort_ranked(s->anchor_order, n_anchors);
    for (int64_t rank = 0; rank < lesser(n_anchors, ANCHORS_TRIED); rank++) {
        if (used == ANCHORS_USED || !has_work_left(s))
            return;
        adopt(s, s->anchor_order[rank].index);
        if (score_point(s) >= 0) {
            sweep(s);
            descend(s);
            used++;
        }
    }
}
