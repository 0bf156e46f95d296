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

/* Score every legal move. The margins of the feature that `just_moved` are still those of the step
 * before, since no other feature has changed. */
static double score_moves(Search *s, int64_t just_moved) {
    int64_t n_changes = changes_in(s, s->point);
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        const Domain *legal = s->legal + feature;
        int is_scanned = feature != just_moved && may_move(s, feature, n_changes);
        s->scanned[feature] = is_scanned ? (Span){legal->first, legal->last} : NO_BINS;
    }
    return score_neighbours(s);
}

/* Score the moves that may lower the cost, and each changed feature's return to its own bin. */
static double score_savings(Search *s) {
    int64_t n_changes = changes_in(s, s->point);
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        Domain cheaper = s->legal[feature];
        double current_cost = at_point(s, s->cost, feature);
        int64_t own = s->own[feature];
        Span span = NO_BINS;
        if (may_move(s, feature, n_changes) && cheaper.min_cost < current_cost) {
            trim(s, &cheaper, current_cost);
            if (cheaper.first <= cheaper.last)
                span = (Span){cheaper.first, cheaper.last};
        }
        if (s->point[feature] != STAY && own >= 0)
            span = (Span){lesser(span.first, own), greater(span.last, own)};
        s->scanned[feature] = span;
    }
    return score_neighbours(s);
}

/* After score_moves: keep each feature's cheapest valid move. Returns the greatest margin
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
    climb_from_point(s);
}

void climb_from_point(Search *s) {
    Step step = NO_STEP;
    do {
        double margin = score_moves(s, step.feature), highest = keep_neighbours(s);
        if (margin >= 0) {
            descend(s);
            return;
        }
        /* Each step must close a fair part of the gap, or the cap is used up on small gains. */
        double reach = lower_of(highest, 0) - margin;
        double steps = (double)lesser(s->batch->max_changes - changes_in(s, s->point), CLIMB_STEPS);
        if (!(reach > LEAST_PROGRESS * -margin))
            return;
        step = best_gain(s, margin,
                         lower_of(-margin / higher_of(steps, 1), SHARE_OF_BEST_GAIN * reach));
        if (step.feature < 0)
            return;
        s->point[step.feature] = step.bin;
        if (s->margins[step.bin] >= 0 && changes_in(s, s->point) <= s->n_forced + LISTED_CHANGES)
            return; /* it is kept already, and branch and bound chooses such values better */
        drop_costly_bins(s);
    } while (has_work_left(s));
}

/* The margin if a changed feature went back to the row's own value. */
static double margin_on_return(Search *s, int64_t feature) {
    int64_t own = s->own[feature], bin = s->point[feature];
    if (own >= 0)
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
        for (int64_t bin = s->scanned[feature].first; bin <= s->scanned[feature].last; bin++)
            if (s->margins[bin] >= 0 && s->cost[bin] < current_cost && fits(s, bin, own_room))
                consider(&shift, feature, bin,
                         (current_cost - s->cost[bin]) /
                             (higher_of(margin - s->margins[bin], 0) + overhead));
    }
    return undo.feature >= 0 && (over_cap || undo.merit >= shift.merit) ? undo : shift;
}

/* From a valid point, lower the cost while it stays valid. */
void descend(Search *s) {
    for (double margin; (margin = score_savings(s)) >= 0;) {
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
            descend(s);
            used++;
        }
    }
}
