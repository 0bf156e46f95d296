/* List the leaves that a row can reach inside its domains, and the conditions for reaching each. */
#include "search.h"

#define LEAVES_PER_WORD 63

/* ---- The leaves within reach ---- */

/* The part of a domain that takes one side of a split, as a move. */
static inline Domain part_of(const Search *s, const Domain *domain, int64_t index, int side) {
    const Split *split = s->forest->splits + index;
    Domain part = {greater(domain->first, split->first[side]),
                   lesser(domain->last, split->last[side]), INFINITY, MOVED};
    if (part.first != part.last || split->mask < 0 || side_of(s, index, part.first) == side)
        part.min_cost = higher_of(span_min_cost(s, part.first, part.last), domain->min_cost);
    return part;
}

static int are_equal(const Forest *forest, int64_t one, int64_t other) {
    const double *left = leaf_values(forest, one), *right = leaf_values(forest, other);
    for (int64_t j = 0; j < forest->width; j++)
        if (left[j] != right[j])
            return 0;
    return 1;
}

/* A fork between two leaves of equal values is just one leaf. */
static void add_fork(Search *s, Fork fork) {
    LeafSets *sets = &s->sets;
    const int64_t *leaves = sets->leaves + fork.first;
    if (fork.end - fork.first == 2 && are_equal(s->forest, leaves[0], leaves[1]))
        sets->n_leaves--;
    else
        sets->forks[sets->n_forks++] = fork;
}

/* Add the leaves under a node that take at most `changes_left` more changes, and cost under `room`
 * more. A split with one side out of reach is left out, so other rows may land in a wrong leaf. */
static void add_leaves(Search *s, int64_t at, int64_t changes_left, double room) {
    const Forest *forest = s->forest;
    LeafSets *sets = &s->sets;
    while (at >= 0) {
        const Node *node = forest->nodes + at;
        int64_t feature = forest->splits[node->split].feature;
        Domain *domain = s->listed + feature;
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

        int64_t first = sets->n_leaves;
        *domain = near_part;
        add_leaves(s, node->child[near], changes_left, near_room);
        int64_t middle = sets->n_leaves;
        *domain = far_part;
        add_leaves(s, node->child[!near], changes_left - is_free, far_room);
        *domain = whole;
        s->work += 2;
        add_fork(s, (Fork){node->split, near, first, middle, sets->n_leaves});
        return;
    }
    sets->leaves[sets->n_leaves++] = at;
}

/* ---- Their words, and the groups that share a condition ---- */

static inline void add_group(LeafSets *sets, int64_t list, Word leaves, int64_t detail) {
    ((int64_t *)sets->keys.items)[sets->n_groups] = list;
    ((Group *)sets->unsorted.items)[sets->n_groups++] =
        (Group){leaves, (int32_t)sets->n_words, (int32_t)detail};
    sets->list_start[list + 2]++;
}

static inline void add_side(Search *s, int64_t index, int side, Word leaves) {
    const Split *split = s->forest->splits + index;
    const Domain *domain = s->listed + split->feature;
    int64_t first = split->first[side], last = split->last[side];
    int64_t up_to = bin_list(s, UP_TO, last), from_on = bin_list(s, FROM_ON, first);
    if (greater(first, domain->first) > lesser(last, domain->last)) {
        add_group(&s->sets, feature_list(s, NEED_STAY, split->feature), leaves, 0);
    } else if (split->mask < 0) { /* the side has one end, and which one is hard to predict */
        int is_lower = first < split->first[!side];
        add_group(&s->sets, is_lower ? up_to : from_on, leaves, last);
    } else {
        add_group(&s->sets, up_to, leaves, last);
        add_group(&s->sets, from_on, leaves, last);
        add_group(&s->sets, feature_list(s, NEED_SIDE, split->feature), leaves, 2 * index + side);
    }
}

/* Store the values of `n` leaves from the greatest down. `before[i]` gets the bits of the first i.
 * Counting each one's betters takes more steps than a sort, but none of them is a branch. */
static void order_leaves(Search *s, const int64_t *leaves, int64_t n, Word *before) {
    double values[LEAVES_PER_WORD], ranks[LEAVES_PER_WORD];
    double *ordered = (double *)s->sets.values.items + s->sets.n_values;
    for (int64_t i = 0; i < n; i++) {
        values[i] = leaf_values(s->forest, leaves[i])[0];
        ranks[i] = 0;
    }
    for (int64_t other = 0; other < n; other++)
        for (int64_t i = 0; i < n; i++)
            ranks[i] += values[other] > values[i] ? 1.0 : 0.0;
    for (int64_t i = 0; i < n; i++) {
        int64_t rank = (int64_t)ranks[i], bit = rank + lowest_bit(~before[i] >> rank);
        ordered[bit] = values[i];
        before[i + 1] = before[i] | (Word)1 << bit;
    }
    ordered[n] = -INFINITY;
    s->sets.n_values += n + 1;
}

/* Make a word of a tree's leaves from `first` on. */
static void add_word(Search *s, const TreeEnd *tree, int64_t first) {
    LeafSets *sets = &s->sets;
    int64_t n = lesser(LEAVES_PER_WORD, tree->leaves - first), n_touched = 0;
    WordInfo info = {first, (int32_t)sets->n_trees, first + n == tree->leaves};
    Word before[LEAVES_PER_WORD + 1];
    before[0] = 0;
    if (s->forest->width == 1) {
        info.first = sets->n_values;
        order_leaves(s, sets->leaves + first, n, before);
    } else {
        for (int64_t i = 0; i < n; i++)
            before[i + 1] = 2 * before[i] + 1;
    }
    for (int64_t at = tree->forks - 1; at >= tree[-1].forks; at--) {
        const Fork *fork = sets->forks + at;
        if (fork->end <= first || fork->first >= first + n) {
            at -= fork->end - fork->first - 2; /* its subtree has a fork less than it has leaves */
            continue;
        }
        Word middle = before[lesser(greater(fork->middle - first, 0), n)];
        Word near = middle ^ before[greater(fork->first - first, 0)];
        Word far = middle ^ before[lesser(fork->end - first, n)];
        int64_t feature = s->forest->splits[fork->split].feature;
        if (near)
            add_side(s, fork->split, (int)fork->near, near);
        if (far) {
            add_side(s, fork->split, !fork->near, far);
            s->touched[n_touched] = feature;
            n_touched += !sets->needs[feature];
            sets->needs[feature] |= far;
        }
    }
    for (int64_t i = 0; i < n_touched; i++) {
        int64_t feature = s->touched[i];
        if (s->listed[feature].state == FREE)
            add_group(sets, feature_list(s, NEED_MOVE, feature), sets->needs[feature], 0);
        sets->needs[feature] = 0;
    }
    ((Word *)sets->all.items)[sets->n_words] = before[n] | (Word)1 << n;
    ((WordInfo *)sets->infos.items)[sets->n_words++] = info;
    sets->n_trees += info.ends_tree;
    s->work += 2 * n;
}

static void add_words(Search *s, const TreeEnd *tree, int64_t output) {
    LeafSets *sets = &s->sets;
    int64_t first = tree[-1].leaves, n_forks = tree->forks - tree[-1].forks;
    for (int64_t j = 0; !n_forks && j < s->forest->width; j++)
        sets->base[output + j] += leaf_values(s->forest, sets->leaves[first])[j];
    for (; n_forks && first < tree->leaves; first += LEAVES_PER_WORD) {
        int64_t most_groups = sets->n_groups + 7 * n_forks; /* three a side, and one to move */
        if (!reserve(s, &sets->unsorted, most_groups, sizeof(Group)) ||
            !reserve(s, &sets->keys, most_groups, sizeof(int64_t)))
            return;
        add_word(s, tree, first);
    }
}

/* A counting sort, which keeps each list in the order of the words. */
static void sort_groups(LeafSets *sets, int64_t n_lists) {
    const Group *unsorted = sets->unsorted.items;
    const int64_t *keys = sets->keys.items;
    int64_t *next = sets->list_start + 1;
    for (int64_t list = 0; list < n_lists; list++)
        next[list + 1] += next[list];
    for (int64_t at = 0; at < sets->n_groups; at++)
        ((Group *)sets->groups.items)[next[keys[at]]++] = unsorted[at];
}

/* List the leaves of the rows inside the domains that move up to `changes_left` free features, and
 * cost under `room` more than the least that they can. Returns 0 if work or memory ran out. */
int list_leaves(Search *s, int64_t changes_left, double room) {
    const Forest *forest = s->forest;
    LeafSets *sets = &s->sets;
    memcpy(s->listed, s->domains, (size_t)forest->n_features * sizeof(Domain));
    sets->n_leaves = sets->n_forks = 0;
    for (int64_t tree = 0; tree < forest->n_trees; tree++) {
        add_leaves(s, forest->trees[tree].root, changes_left, room);
        sets->tree_ends[tree + 1] = (TreeEnd){sets->n_leaves, sets->n_forks};
        if (!has_work_left(s))
            return 0;
    }

    int64_t most_words = forest->n_trees + sets->n_leaves / LEAVES_PER_WORD;
    if (!reserve(s, &sets->all, most_words, sizeof(Word)) ||
        !reserve(s, &sets->infos, most_words, sizeof(WordInfo)) ||
        !reserve(s, &sets->values, most_words + sets->n_leaves, sizeof(double)))
        return 0;
    int64_t n_lists = count_lists(s);
    memset(sets->list_start, 0, (size_t)(n_lists + 2) * sizeof(int64_t));
    memcpy(sets->base, forest->base, (size_t)forest->n_scores * sizeof(double));
    sets->base[0] -= s->required_margin;
    sets->n_words = sets->n_trees = sets->n_values = sets->n_groups = 0;
    for (int64_t output = 0; output < forest->n_scores; output++) {
        for (int64_t tree = 0; tree < forest->n_trees; tree++)
            if (forest->trees[tree].output == output)
                add_words(s, sets->tree_ends + tree + 1, output);
        sets->output_ends[output] = sets->n_words;
    }
    if (reserve(s, &sets->groups, sets->n_groups, sizeof(Group)))
        sort_groups(sets, n_lists);
    s->work += forest->n_trees + n_lists / STEPS_PER_NODE;
    return !s->out_of_memory;
}

/* ---- Taking leaves out of a set ---- */

/* Take out the groups of the lists from `first` up to `end`. */
static inline void remove_lists(Search *s, Word *set, int64_t first, int64_t end) {
    const Group *group = first_group(s, first), *stop = first_group(s, end);
    s->work += (stop - group) / STEPS_PER_NODE;
    for (; group < stop; group++)
        set[group->word] &= ~group->leaves;
}

void remove_needing(Search *s, Word *set, int need, int64_t feature) {
    remove_lists(s, set, feature_list(s, need, feature), feature_list(s, need, feature) + 1);
}

/* Take out the leaves that a feature reached from the bins of `from`, and does not from `to`. */
void narrow(Search *s, Word *set, int64_t feature, const Domain *from, const Domain *to) {
    remove_lists(s, set, bin_list(s, UP_TO, from->first), bin_list(s, UP_TO, to->first));
    remove_lists(s, set, bin_list(s, FROM_ON, to->last + 1), bin_list(s, FROM_ON, from->last + 1));
    if (to->first != to->last)
        return;
    const Group *group = first_group(s, feature_list(s, NEED_SIDE, feature));
    const Group *stop = first_group(s, feature_list(s, NEED_SIDE, feature) + 1);
    s->work += (stop - group) / 2;
    for (; group < stop; group++)
        if (side_of_bin(s->forest, group->detail / 2, to->first) != group->detail % 2)
            set[group->word] &= ~group->leaves;
}
