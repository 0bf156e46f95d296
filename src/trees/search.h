/* One thread's state while it searches one row, and the steps that share it. */
#ifndef SCFE_FOREST_SEARCH_H
#define SCFE_FOREST_SEARCH_H

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../boxes/forest.h"
#include "forest.h"
#include "leaf_sets.h"

#define STAY (-1)
/* The deepest branch. More takes more stack, and a search that needs more proves nothing. */
#define MAX_DEPTH 512
/* The changes, besides forced ones, that get the large budget. Each more multiplies the work by
 * about the number of features. */
#define EXACT_CHANGES 2
/* When the first answer has up to this many, one list of leaves serves all the row's searches.
 * More would list most of the forest. */
#define LISTED_CHANGES 3
/* Work is counted in nodes visited. This many simple steps on words take about as long as one. */
#define STEPS_PER_NODE 16

/* What a feature may do: stay (FIXED), take a bin from `first` to `last` (MOVED), or either
 * (FREE). `min_cost` is the part of its cost that the current lower bound already counts. */
typedef struct {
    int64_t first, last;
    double min_cost;
    int state;
} Domain;

typedef struct {
    int64_t first, last;
} Span;

#define NO_BINS ((Span){INT64_MAX, -1})

typedef struct {
    double key;
    int64_t index;
} Ranked;

/* One level of branch and bound. All its arrays lie in `memory`. */
typedef struct {
    Word *leaves;          /* those that its rows can reach */
    Word *needing[4];      /* of those, the ones that need 0, 1, 2 or more free features to move */
    Domain *domains;       /* of the moved features, before it narrowed them */
    Ranked *order;         /* the free features that are worth moving */
    double *margin_bounds; /* for each of those, an upper bound on the margin if it moves */
    int64_t n_free;
    Buffer memory;
} Branch;

typedef struct {
    const Forest *forest;
    const Batch *batch;
    const KeptRows *kept;
    int64_t n_bins;

    /* The row. */
    const double *codes;
    const int64_t *own;
    const uint8_t *unbinned_sides;
    double required_margin; /* taken off score 0, so that a valid row's margin is 0 or more */
    double least_margin;    /* the batch's, which a greedy climb may raise for a while */
    int64_t n_forced;
    Domain *legal;       /* every move that could still be part of a kept answer */
    Ranked *by_min_cost; /* the features, by the cost of their cheapest move */
    int64_t *best_bin;   /* the bin of each feature's cheapest move */

    /* For each bin: its best value, with its cost and its share of the radius, and the least
     * cost among the feature's bins up to it and from it on. */
    double *code, *cost, *ball_use, *least_to, *least_from;

    /* The answers kept. Only a row that costs less than `limit` is of use. */
    double *kept_costs;
    int64_t *kept_bins;
    double best, limit;

    /* Greedy search. `point` is the current candidate: for each feature, a bin or STAY. `margins`
     * holds, for each bin in its feature's `scanned` span, the margin if the feature moved there.
     */
    int64_t *point, *bins, *visited;
    double *scores, *shifts, *margins;
    Span *scanned, *on_path;
    int64_t *reached, *unfinished; /* for each tree */
    Ranked *target_order;

    /* Branch and bound. */
    Domain *domains;
    Domain *listed; /* the domains for which `sets` was made */
    LeafSets sets;
    int64_t n_listed; /* `sets` covers all legal rows of up to this many changes */
    Branch branches[MAX_DEPTH];
    int64_t *moved, n_moved;
    double moved_limit; /* the cost to beat for rows that change just those features */
    int64_t *trial, *touched;
    double *gains, *scratch;
    int64_t n_searched; /* rows of up to this many changes have been searched already */

    BinBox box;           /* open only under a tolerance */
    Buffer relaxation;    /* the memory of relaxation.h */
    double lower_bound;   /* on the cost of a valid row, where the search did not finish */
    double doubtful_cost; /* the least cost in any branch that missed by under the tolerance */

    int64_t work, stop; /* nodes visited, and the count at which this stage must stop */
    int cut_short, out_of_memory;
} Search;

static inline int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }

/* Unlike fmin and fmax, these compile to one instruction. */
static inline double lower_of(double a, double b) { return a < b ? a : b; }
static inline double higher_of(double a, double b) { return a > b ? a : b; }

static inline int side_of(const Search *s, int64_t split_index, int64_t bin) {
    return bin < 0 ? s->unbinned_sides[split_index] : side_of_bin(s->forest, split_index, bin);
}

/* The part of a span that may take one side of a split. */
static inline Span on_side(Span span, const Split *split, int side) {
    return (Span){greater(span.first, split->first[side]), lesser(span.last, split->last[side])};
}

static inline const double *leaf_values(const Forest *forest, int64_t leaf) {
    return forest->leaves + ~leaf * forest->width;
}

static inline double margin_of(const Forest *forest, const double *scores) {
    if (forest->n_scores == 1)
        return scores[0];
    if (forest->knots)
        return curved_margin(forest, scores);
    double least = scores[1], sum = 0;
    for (int64_t j = 2; j < forest->n_scores; j++)
        least = lower_of(least, scores[j]);
    if (!forest->soft)
        return scores[0] + least;
    for (int64_t j = 1; j < forest->n_scores; j++)
        sum += exp(least - scores[j]);
    return scores[0] + least - log(sum);
}

/* A lower bound on the cost of a span of bins. It is exact if costs fall and then rise. */
static inline double span_min_cost(const Search *s, int64_t first, int64_t last) {
    if (first >= last)
        return first == last ? s->cost[first] : INFINITY;
    return higher_of(s->least_from[first], s->least_to[last]);
}

/* Drop the bins that cost `limit` or more from both ends of a domain. */
static inline void trim(const Search *s, Domain *domain, double limit) {
    int64_t first = domain->first, last = domain->last;
    while (first <= last && s->cost[first] >= limit)
        first++;
    while (first <= last && s->cost[last] >= limit)
        last--;
    domain->first = first;
    domain->last = last;
}

/* The lists of groups are numbered by kind, and within a kind by feature or bin. */
static inline int64_t feature_list(const Search *s, int kind, int64_t feature) {
    return kind * s->forest->n_features + feature;
}

static inline int64_t bin_list(const Search *s, int kind, int64_t bin) {
    return feature_list(s, FEATURE_LISTS, kind * s->n_bins + bin);
}

static inline int64_t count_lists(const Search *s) { return bin_list(s, BIN_LISTS, 0); }

static inline const Group *first_group(const Search *s, int64_t list) {
    return (const Group *)s->sets.groups.items + s->sets.list_start[list];
}

static inline int has_work_left(const Search *s) { return s->work < s->stop && !s->out_of_memory; }

/* Whether a branch is worth searching, given an upper bound on its margin. If only rounding rules
 * it out, its least cost limits the lower bound that the search can claim. */
static inline int may_be_valid(Search *s, double margin, double min_cost) {
    if (margin < 0 && margin >= -s->forest->tolerance)
        s->doubtful_cost = lower_of(s->doubtful_cost, min_cost);
    return margin >= 0;
}

/* memory.c */
int open_search(Search *s, const Forest *forest, const Batch *batch, const KeptRows *kept);
int reserve(Search *s, Buffer *buffer, int64_t count, size_t size);
int reserve_branch(Search *s, Branch *branch, int64_t n_features, int64_t n_words);
void close_search(Search *s);

/* search.c */
void sort_ranked(Ranked *items, int64_t count);
double cost_of(const Search *s, const int64_t *point);
double ball_use_of(const Search *s, const int64_t *point);
int64_t changes_in(const Search *s, const int64_t *point);
double limit_for(const Search *s, const int64_t *point);
void keep(Search *s, const int64_t *point);

/* costs.c */
/* Fill in the least cost up to each bin and from it on, and return the cheapest bin. */
int64_t running_minima(const double *cost, int64_t start, int64_t end, double *up_to, double *from);
int set_bin_costs(Search *s, int64_t row);
void drop_costly_bins(Search *s);
double least_cost(const Search *s, int64_t n_changes);

/* neighbours.c */
double score_point(Search *s);
double score_neighbours(Search *s);

/* greedy.c */
void climb(Search *s);
void climb_from_point(Search *s);
void descend(Search *s);
void start_from_target_rows(Search *s);

/* leaf_sets.c */
int list_leaves(Search *s, int64_t changes_left, double room);
void remove_needing(Search *s, Word *set, int need, int64_t feature);
void narrow(Search *s, Word *set, int64_t feature, const Domain *from, const Domain *to);

/* margin_bounds.c */
double bound_margin(Search *s, const Word *set);
double rank_features(Search *s, Branch *branch, int64_t changes_left);

/* branch.c */
int prepare_leaves(Search *s, int64_t changes_left);
int branch_and_bound(Search *s, int64_t changes_left);

/* perturbations.c */
int64_t short_bin(const Search *s, int64_t feature, double own, double code);
double stretched_edge(const FeatureGrid *grid, double own, double edge, int side);
int withstands_perturbations(Search *s, const int64_t *point);

/* many_changes.c */
int suits_many_changes(const Search *s);
double search_many_changes(Search *s); /* returns a lower bound on the cost of a valid row */

#endif
