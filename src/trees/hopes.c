/* Bound what each free feature can add to the margin, to order and prune the sets of features.
 *
 * A leaf that needs some free features to move shares its gain equally among them. Each feature
 * takes its greatest share in each tree, so no set of features gains more than its shares' sum. */
#include "search.h"

enum { UNSEEN, SEEN, IN_TREE, ON_PATH };

typedef struct {
    Search *search;
    const Node *nodes;
    double *top; /* the tree's greatest values while every free feature stays */
    int64_t n_touched;
} Walk;

static void find_top(Walk *walk, int64_t at) {
    Search *s = walk->search;
    for (; at >= 0; s->work++) {
        const Node *node = walk->nodes + at;
        int64_t feature = s->forest->splits[node->split].feature;
        if (s->domains[feature].state == MOVED) {
            find_top(walk, node->child[0]);
            at = node->child[1];
        } else {
            at = node->child[side_of(s, node->split, s->own[feature])];
        }
    }
    for (int64_t j = 0; j < s->forest->width; j++)
        walk->top[j] = higher_of(walk->top[j], leaf_values(s->forest, at)[j]);
}

static void share_gains(Walk *walk, int64_t at, int64_t n_moved) {
    Search *s = walk->search;
    int64_t width = s->forest->width;
    for (; at >= 0; s->work++) {
        const Node *node = walk->nodes + at;
        int64_t feature = s->forest->splits[node->split].feature;
        if (s->domains[feature].state == MOVED || s->counts[feature] == ON_PATH) {
            share_gains(walk, node->child[0], n_moved);
            at = node->child[1];
            continue;
        }
        int near = side_of(s, node->split, s->own[feature]);
        if (s->counts[feature] != IN_TREE)
            s->touched[walk->n_touched++] = feature;
        s->counts[feature] = ON_PATH;
        s->path[n_moved] = feature;
        share_gains(walk, node->child[!near], n_moved + 1);
        s->counts[feature] = IN_TREE;
        at = node->child[near];
    }
    for (int64_t j = 0; j < width; j++) {
        double gain = leaf_values(s->forest, at)[j] - walk->top[j];
        for (int64_t i = 0; gain > 0 && i < n_moved; i++) {
            double *share = s->tree_gains + s->path[i] * width + j;
            *share = higher_of(*share, gain / (double)n_moved);
        }
    }
}

static void add_gains(Search *s, const Cut *cut, const Tree *tree, double *staying) {
    int64_t width = s->forest->width, m = s->forest->n_scores;
    Walk walk = {s, cut->nodes, s->spare + m, 0};
    for (int64_t j = 0; j < width; j++)
        walk.top[j] = -INFINITY;
    find_top(&walk, tree->root);
    share_gains(&walk, tree->root, 0);
    for (int64_t j = 0; j < width; j++)
        staying[tree->output + j] += walk.top[j];
    for (int64_t i = 0; i < walk.n_touched; i++) {
        int64_t feature = s->touched[i];
        s->counts[feature] = SEEN;
        for (int64_t j = 0; j < width; j++) {
            s->gains[feature * m + tree->output + j] += s->tree_gains[feature * width + j];
            s->tree_gains[feature * width + j] = 0;
        }
    }
}

/* Moves that pay for themselves come first, and then the greatest gains. */
static int64_t order_features(Search *s, Cut *cut) {
    int64_t m = s->forest->n_scores, count = 0;
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        const Domain *domain = s->domains + feature;
        if (domain->state != FREE || (s->counts[feature] == UNSEEN && domain->price >= 0))
            continue;
        double gain = 0;
        for (int64_t j = 0; j < m; j++)
            gain += s->gains[feature * m + j];
        double key = domain->price < 0 ? domain->price : 1 / (gain + 1e-300);
        cut->order[count++] = (Ranked){key, feature};
    }
    sort_ranked(cut->order, count);
    return count;
}

/* Sets the cut's `order` and returns its length. Each of its `hopes` bounds the margin when that
 * feature moves and those before it stay. `margin_without` bounds it when they all stay. */
int64_t rank_features(Search *s, Cut *cut, int64_t changes_left, double *margin_without) {
    int64_t d = s->forest->n_features, m = s->forest->n_scores;
    double *staying = s->spare, *scores = staying + m, *sums = scores + m, *peaks = sums + m;
    memset(s->gains, 0, (size_t)(d * m) * sizeof(double));
    memset(s->counts, 0, (size_t)d * sizeof(int64_t));
    memcpy(staying, cut->base, (size_t)m * sizeof(double));
    for (int64_t tree = 0; tree < cut->n_trees; tree++)
        add_gains(s, cut, cut->trees + tree, staying);
    *margin_without = margin_of(s->forest, staying);

    int64_t count = order_features(s, cut);
    memset(sums, 0, 2 * (size_t)m * sizeof(double));
    for (int64_t rank = count - 1; rank >= 0; rank--) {
        const double *gains = s->gains + cut->order[rank].index * m;
        for (int64_t j = 0; j < m; j++) {
            double later = lower_of(sums[j], (double)(changes_left - 1) * peaks[j]);
            scores[j] = staying[j] + gains[j] + later;
            sums[j] += gains[j];
            peaks[j] = higher_of(peaks[j], gains[j]);
        }
        cut->hopes[rank] = margin_of(s->forest, scores);
    }
    s->work += d * m;
    return count;
}
