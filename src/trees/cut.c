/* Cut a forest down to the leaves that a row can reach inside the current domains, with the changes
 * and the cost that it has left. The sum of each tree's best such leaf bounds the margin. */
#include "search.h"

typedef struct {
    Search *search;
    const Node *source;
    Cut *cut;
    double *top;
} Cutter;

/* The part of a domain that takes one side of a split, as a move. */
static inline Domain part_of(const Search *s, const Domain *domain, int64_t index, int side) {
    const Split *split = s->forest->splits + index;
    Domain part = {greater(domain->first, split->first[side]),
                   lesser(domain->last, split->last[side]), INFINITY, MOVED};
    if (part.first != part.last || split->mask < 0 || side_of(s, index, part.first) == side)
        part.price = higher_of(span_price(s, part.first, part.last), domain->price);
    return part;
}

static int64_t join(Cutter *c, int64_t split, const int64_t child[2]) {
    const Forest *forest = c->search->forest;
    if (child[0] < 0 && child[1] < 0) {
        const double *left = leaf_values(forest, child[0]), *right = leaf_values(forest, child[1]);
        int64_t j = 0;
        while (j < forest->width && left[j] == right[j])
            j++;
        if (j == forest->width)
            return child[0];
    }
    c->cut->nodes[c->cut->n_nodes] = (Node){split, {child[0], child[1]}};
    return c->cut->n_nodes++;
}

static int64_t cut_tree(Cutter *c, int64_t at, int64_t changes_left, double room) {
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

        /* A free feature takes its own side for nothing, and pays a change for the other. */
        int near = is_free ? side_of(s, node->split, s->own[feature]) : 0;
        Domain whole = *domain, far_part = part_of(s, domain, node->split, !near);
        double far_room = room - (far_part.price - whole.price);
        if (!(far_room > 0)) {
            at = node->child[near];
            continue;
        }
        Domain near_part = part_of(s, domain, node->split, near);
        if (is_free) {
            near_part.state = FREE;
            near_part.price = whole.price;
        }
        double near_room = room - (near_part.price - whole.price);
        if (!(near_room > 0)) {
            at = node->child[!near];
            continue;
        }

        int64_t child[2];
        *domain = near_part;
        child[near] = cut_tree(c, node->child[near], changes_left, near_room);
        *domain = far_part;
        child[!near] = cut_tree(c, node->child[!near], changes_left - is_free, far_room);
        *domain = whole;
        s->work += 2;
        return join(c, node->split, child);
    }
    const double *values = leaf_values(forest, at);
    for (int64_t j = 0; j < forest->width; j++)
        c->top[j] = higher_of(c->top[j], values[j]);
    return at;
}

/* Make the cut at `depth` from the one above it. Returns 0 if no row in it can be valid. */
int cut_forest(Search *s, int64_t depth, int64_t changes_left, double room) {
    const Forest *forest = s->forest;
    Cut *cut = s->cuts + depth;
    const Cut *above = depth ? cut - 1 : NULL;
    if (!reserve_cut(s, cut, above ? above->n_nodes : forest->n_nodes))
        return 0;
    const Tree *trees = above ? above->trees : forest->trees;
    int64_t n_trees = above ? above->n_trees : forest->n_trees, width = forest->width;
    size_t bytes = (size_t)forest->n_scores * sizeof(double);
    memcpy(cut->base, above ? above->base : forest->base, bytes);
    memcpy(cut->bound, above ? above->bound : forest->base, bytes);
    cut->n_nodes = cut->n_trees = 0;

    Cutter cutter = {s, above ? above->nodes : forest->nodes, cut, NULL};
    for (int64_t index = 0; index < n_trees; index++) {
        double *top = cutter.top = cut->tops + cut->n_trees * width;
        for (int64_t j = 0; j < width; j++)
            top[j] = -INFINITY;
        Tree tree = {cut_tree(&cutter, trees[index].root, changes_left, room), trees[index].output};
        for (int64_t j = 0; j < width; j++) {
            cut->bound[tree.output + j] += top[j] - (above ? above->tops[index * width + j] : 0);
            cut->base[tree.output + j] += tree.root < 0 ? top[j] : 0;
        }
        if (tree.root >= 0)
            cut->trees[cut->n_trees++] = tree;
        s->work++;
        /* The trees still to come stand at their bounds from above, so this one only falls. */
        if (above && index % 4 == 3 && margin_of(forest, cut->bound) < 0)
            return 0;
    }
    return margin_of(forest, cut->bound) >= 0;
}
