/* Upper bounds on the margin inside a branch, by which branch and bound prunes and orders. */
#include "search.h"

/* The bound is tested after this many trees. Fewer prunes sooner, and computes more margins. */
#define TREES_PER_CHECK 4

/* ---- The whole branch ----
 *
 * Restrict the forest to the leaves that a row can reach inside the current domains, with the
 * changes and the cost that it has left. The sum of each tree's best such leaf bounds the margin.
 */

typedef struct {
    Search *search;
    const Node *source;
    Subforest *sub;
    double *maximum;
} Restriction;

/* The part of a domain that takes one side of a split, as a move. */
static inline Domain part_of(const Search *s, const Domain *domain, int64_t index, int side) {
    const Split *split = s->forest->splits + index;
    Domain part = {greater(domain->first, split->first[side]),
                   lesser(domain->last, split->last[side]), INFINITY, MOVED};
    if (part.first != part.last || split->mask < 0 || side_of(s, index, part.first) == side)
        part.min_cost = higher_of(span_min_cost(s, part.first, part.last), domain->min_cost);
    return part;
}

/* A node with these children, or just one leaf if both are leaves of equal values. */
static int64_t join(Restriction *c, int64_t split, const int64_t child[2]) {
    const Forest *forest = c->search->forest;
    if (child[0] < 0 && child[1] < 0) {
        const double *left = leaf_values(forest, child[0]), *right = leaf_values(forest, child[1]);
        int64_t j = 0;
        while (j < forest->width && left[j] == right[j])
            j++;
        if (j == forest->width)
            return child[0];
    }
    c->sub->nodes[c->sub->n_nodes] = (Node){split, {child[0], child[1]}};
    return c->sub->n_nodes++;
}

static int64_t restrict_tree(Restriction *c, int64_t at, int64_t changes_left, double room) {
    Search *s = c->search;
    const Forest *forest = s->forest;
    while (at >= 0) {
        const Node *node = c->source + at;
        int64_t feature = forest->splits[node->split].feature;
        Domain *domain = s->domains + feature;
        s->work++;
        int is_free = domain->state == FREE;
        if (domain->state == FIXED || (is_free && !changes_left)) {
            at = node->child[side_of(s, node->split, s->own[feature])];
            continue;
        }

        /* A free feature takes its own side at no cost, and uses up a change for the other. */
        int near = is_free ? side_of(s, node->split, s->own[feature]) : 0;
        Domain whole = *domain, far_part = part_of(s, domain, node->split, !near);
        double far_room = room - (far_part.min_cost - whole.min_cost);
        if (!(far_room > 0)) {
            at = node->child[near];
            continue;
        }
        Domain near_part = part_of(s, domain, node->split, near);
        if (is_free) {
            near_part.state = FREE;
            near_part.min_cost = whole.min_cost;
        }
        double near_room = room - (near_part.min_cost - whole.min_cost);
        if (!(near_room > 0)) {
            at = node->child[!near];
            continue;
        }

        int64_t child[2];
        *domain = near_part;
        child[near] = restrict_tree(c, node->child[near], changes_left, near_room);
        *domain = far_part;
        child[!near] = restrict_tree(c, node->child[!near], changes_left - is_free, far_room);
        *domain = whole;
        s->work += 2;
        return join(c, node->split, child);
    }
    const double *values = leaf_values(forest, at);
    for (int64_t j = 0; j < forest->width; j++)
        c->maximum[j] = higher_of(c->maximum[j], values[j]);
    return at;
}

/* Make the subforest at `depth` from its parent's, for rows that cost under `room` more than the
 * branch's least. Returns an upper bound on their margin, as soon as one is negative. */
double restrict_forest(Search *s, int64_t depth, int64_t changes_left, double room) {
    const Forest *forest = s->forest;
    Subforest *sub = s->subforests + depth;
    const Subforest *parent = depth ? sub - 1 : NULL;
    if (!reserve_subforest(s, sub, parent ? parent->n_nodes : forest->n_nodes))
        return -INFINITY;
    const Tree *trees = parent ? parent->trees : forest->trees;
    int64_t n_trees = parent ? parent->n_trees : forest->n_trees, width = forest->width;
    size_t bytes = (size_t)forest->n_scores * sizeof(double);
    memcpy(sub->base, parent ? parent->base : forest->base, bytes);
    memcpy(sub->bound, parent ? parent->bound : forest->base, bytes);
    if (!parent)
        sub->bound[0] = sub->base[0] -= s->required_margin;
    sub->n_nodes = sub->n_trees = 0;

    Restriction restriction = {s, parent ? parent->nodes : forest->nodes, sub, NULL};
    for (int64_t index = 0; index < n_trees; index++) {
        double *maximum = restriction.maximum = sub->maxima + sub->n_trees * width;
        for (int64_t j = 0; j < width; j++)
            maximum[j] = -INFINITY;
        Tree tree = {restrict_tree(&restriction, trees[index].root, changes_left, room),
                     trees[index].output};
        for (int64_t j = 0; j < width; j++) {
            sub->bound[tree.output + j] +=
                maximum[j] - (parent ? parent->maxima[index * width + j] : 0);
            sub->base[tree.output + j] += tree.root < 0 ? maximum[j] : 0;
        }
        if (tree.root >= 0)
            sub->trees[sub->n_trees++] = tree;
        s->work++;
        /* The remaining trees still count at the parent's maxima, so the bound can only fall. */
        if (parent && index % TREES_PER_CHECK == TREES_PER_CHECK - 1) {
            double margin = margin_of(forest, sub->bound);
            if (margin < 0)
                return margin;
        }
    }
    return margin_of(forest, sub->bound);
}

/* ---- Each free feature ----
 *
 * A leaf that needs some free features to move shares its gain equally among them. Each feature
 * takes its greatest share in each tree, so no set of features gains more than its shares' sum. */

enum { UNSEEN, SEEN, IN_TREE, ON_PATH };

typedef struct {
    Search *search;
    const Node *nodes;
    double *maximum; /* the tree's greatest values while every free feature stays */
    int64_t n_touched;
} Walk;

static void find_maximum(Walk *walk, int64_t at) {
    Search *s = walk->search;
    for (; at >= 0; s->work++) {
        const Node *node = walk->nodes + at;
        int64_t feature = s->forest->splits[node->split].feature;
        if (s->domains[feature].state == MOVED) {
            find_maximum(walk, node->child[0]);
            at = node->child[1];
        } else {
            at = node->child[side_of(s, node->split, s->own[feature])];
        }
    }
    for (int64_t j = 0; j < s->forest->width; j++)
        walk->maximum[j] = higher_of(walk->maximum[j], leaf_values(s->forest, at)[j]);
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
        double gain = leaf_values(s->forest, at)[j] - walk->maximum[j];
        for (int64_t i = 0; gain > 0 && i < n_moved; i++) {
            double *share = s->tree_gains + s->path[i] * width + j;
            *share = higher_of(*share, gain / (double)n_moved);
        }
    }
}

static void add_gains(Search *s, const Subforest *sub, const Tree *tree, double *staying) {
    int64_t width = s->forest->width, m = s->forest->n_scores;
    Walk walk = {s, sub->nodes, s->scratch + m, 0};
    for (int64_t j = 0; j < width; j++)
        walk.maximum[j] = -INFINITY;
    find_maximum(&walk, tree->root);
    share_gains(&walk, tree->root, 0);
    for (int64_t j = 0; j < width; j++)
        staying[tree->output + j] += walk.maximum[j];
    for (int64_t i = 0; i < walk.n_touched; i++) {
        int64_t feature = s->touched[i];
        s->counts[feature] = SEEN;
        for (int64_t j = 0; j < width; j++) {
            s->gains[feature * m + tree->output + j] += s->tree_gains[feature * width + j];
            s->tree_gains[feature * width + j] = 0;
        }
    }
}

/* Moves of negative cost, which a density can give, come first, and then the greatest gains. */
static int64_t order_features(Search *s, Subforest *sub) {
    int64_t m = s->forest->n_scores, count = 0;
    for (int64_t feature = 0; feature < s->forest->n_features; feature++) {
        const Domain *domain = s->domains + feature;
        if (domain->state != FREE || (s->counts[feature] == UNSEEN && domain->min_cost >= 0))
            continue;
        double gain = 0;
        for (int64_t j = 0; j < m; j++)
            gain += s->gains[feature * m + j];
        double key = domain->min_cost < 0 ? domain->min_cost : 1 / (gain + 1e-300);
        sub->order[count++] = (Ranked){key, feature};
    }
    sort_ranked(sub->order, count);
    return count;
}

/* Sets the subforest's `order` and returns its length. Each of its `margin_bounds` holds when that
 * feature moves and those before it stay. `margin_without` bounds the margin when they all stay. */
int64_t rank_features(Search *s, Subforest *sub, int64_t changes_left, double *margin_without) {
    int64_t d = s->forest->n_features, m = s->forest->n_scores;
    double *staying = s->scratch, *scores = staying + m, *sums = scores + m, *peaks = sums + m;
    memset(s->gains, 0, (size_t)(d * m) * sizeof(double));
    memset(s->counts, 0, (size_t)d * sizeof(int64_t));
    memcpy(staying, sub->base, (size_t)m * sizeof(double));
    for (int64_t tree = 0; tree < sub->n_trees; tree++)
        add_gains(s, sub, sub->trees + tree, staying);
    *margin_without = margin_of(s->forest, staying);

    int64_t count = order_features(s, sub);
    memset(sums, 0, 2 * (size_t)m * sizeof(double));
    for (int64_t rank = count - 1; rank >= 0; rank--) {
        const double *gains = s->gains + sub->order[rank].index * m;
        for (int64_t j = 0; j < m; j++) {
            double later = lower_of(sums[j], (double)(changes_left - 1) * peaks[j]);
            scores[j] = staying[j] + gains[j] + later;
            sums[j] += gains[j];
            peaks[j] = higher_of(peaks[j], gains[j]);
        }
        sub->margin_bounds[rank] = margin_of(s->forest, scores);
    }
    s->work += d * m;
    return count;
}
