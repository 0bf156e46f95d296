/* Upper bounds on the margin inside a branch, by which branch and bound prunes and orders. */
#include "search.h"

/* Where each leaf holds one value: the greatest in a word. */
static inline double best_value(const LeafSets *sets, const WordInfo *info, Word leaves) {
    return ((const double *)sets->values.items)[info->first + lowest_bit(leaves)];
}

/* Where each leaf holds several: the values of a word's lowest leaf. */
static inline const double *lowest_values(const Search *s, const WordInfo *info, Word leaves) {
    return leaf_values(s->forest, s->sets.leaves[info->first + lowest_bit(leaves)]);
}

/* Sum the best leaves of the trees whose words run from `word` up to `end`. */
static double sum_best(Search *s, const Word *set, int64_t word, int64_t end) {
    const LeafSets *sets = &s->sets;
    const WordInfo *infos = sets->infos.items;
    double sum = 0, best = -INFINITY;
    s->work += 2 * (end - word) / STEPS_PER_NODE;
    for (; word < end; word++) {
        best = higher_of(best, best_value(sets, infos + word, set[word]));
        if (infos[word].ends_tree) {
            sum += sets->maxima[infos[word].tree] = best;
            best = -INFINITY;
        }
    }
    return sum;
}

/* The same for leaves of several values, each of which may have another best leaf. */
static void add_best_vectors(Search *s, const Word *set, int64_t word, int64_t end,
                             double *restrict scores) {
    const WordInfo *infos = s->sets.infos.items;
    for (int64_t width = s->forest->width; word < end;) {
        double *restrict best = s->sets.maxima + infos[word].tree * width;
        for (int64_t j = 0; j < width; j++)
            best[j] = -INFINITY;
        do {
            for (Word leaves = set[word]; leaves & (leaves - 1); leaves &= leaves - 1, s->work++) {
                const double *values = lowest_values(s, infos + word, leaves);
                for (int64_t j = 0; j < width; j++)
                    best[j] = higher_of(best[j], values[j]);
            }
        } while (!infos[word++].ends_tree);
        for (int64_t j = 0; j < width; j++)
            scores[j] += best[j];
    }
}

/* Sum each tree's greatest values in a set into `scores`. Also sets `maxima`. */
static void bound_scores(Search *s, const Word *set, double *scores) {
    const LeafSets *sets = &s->sets;
    for (int64_t j = 0; j < s->forest->n_scores; j++)
        scores[j] = sets->base[j];
    for (int64_t output = 0, word = 0; output < s->forest->n_scores; output++) {
        if (s->forest->width == 1)
            scores[output] += sum_best(s, set, word, sets->output_ends[output]);
        else
            add_best_vectors(s, set, word, sets->output_ends[output], scores + output);
        word = sets->output_ends[output];
    }
    s->work++;
}

double bound_margin(Search *s, const Word *set) {
    bound_scores(s, set, s->scratch);
    return margin_of(s->forest, s->scratch);
}

/* ---- Each free feature ----
 *
 * A leaf that needs some free features to move shares its gain equally among them. Each feature
 * takes its greatest share in each tree, so no set of features gains more than its shares' sum. */

/* Divide the branch's leaves by how many free features they need to move: none, one, two or more.
 * Those that need more than `changes_left` leave the branch. */
static void count_needs(Search *s, Branch *branch, int64_t changes_left) {
    int64_t n_words = s->sets.n_words;
    Word *one = branch->needing[1], *two = branch->needing[2], *more = branch->needing[3];
    memset(one, 0, (size_t)(3 * n_words) * sizeof(Word));
    for (int64_t rank = 0; rank < branch->n_free; rank++) {
        int64_t list = feature_list(s, NEED_MOVE, branch->order[rank].index);
        const Group *group = first_group(s, list), *stop = first_group(s, list + 1);
        s->work += 2 * (stop - group) / STEPS_PER_NODE;
        for (; group < stop; group++) {
            more[group->word] |= two[group->word] & group->leaves;
            two[group->word] |= one[group->word] & group->leaves;
            one[group->word] |= group->leaves;
        }
    }
    const Word *too_many = changes_left == 1 ? two : more;
    for (int64_t word = 0; word < n_words; word++) {
        Word leaves = branch->leaves[word] &= changes_left < 3 ? ~too_many[word] : ~(Word)0;
        branch->needing[0][word] = leaves & ~one[word];
        one[word] &= leaves & ~two[word];
        two[word] &= leaves & ~more[word];
        more[word] &= leaves;
    }
    s->work += 2 * n_words / STEPS_PER_NODE;
}

static const double SHARES[] = {0, 1, 1.0 / 2, 1.0 / 3}; /* by the number of features needed */

/* Set a feature's gain for each score. Returns 0 if none of the branch's leaves needs it. */
static inline int sum_shares(Search *s, const Branch *branch, int64_t feature, int most_needed) {
    const LeafSets *sets = &s->sets;
    int64_t list = feature_list(s, NEED_MOVE, feature), m = s->forest->n_scores, tree = -1;
    const Group *group = first_group(s, list), *stop = first_group(s, list + 1);
    Word needed = 0;
    s->work += (2 + most_needed) * (stop - group) / STEPS_PER_NODE;
    for (int64_t score = 0; score < m; score++) {
        double gain = 0, best = 0;
        for (; group < stop && group->word < sets->output_ends[score]; group++) {
            const WordInfo *info = (const WordInfo *)sets->infos.items + group->word;
            if (info->tree != tree) {
                gain += best;
                best = 0;
                tree = info->tree;
            }
            needed |= branch->leaves[group->word] & group->leaves;
            for (int n = 1; n <= most_needed; n++) {
                Word leaves = branch->needing[n][group->word] & group->leaves;
                double value = best_value(sets, info, leaves | branch->needing[0][group->word]);
                best = higher_of(best, (value - sets->maxima[tree]) * SHARES[n]);
            }
        }
        s->gains[feature * m + score] = gain + best;
    }
    return needed != 0;
}

/* The same for leaves of several values. */
static int sum_vector_shares(Search *s, const Branch *branch, int64_t feature) {
    const LeafSets *sets = &s->sets;
    const WordInfo *infos = sets->infos.items;
    int64_t m = s->forest->n_scores, width = s->forest->width, output = 0;
    int64_t list = feature_list(s, NEED_MOVE, feature);
    double *restrict gains = s->gains + feature * m, *restrict best = s->scratch + 4 * m;
    Word needed = 0;
    memset(gains, 0, (size_t)m * sizeof(double));
    memset(best, 0, (size_t)m * sizeof(double));
    for (const Group *at = first_group(s, list), *end = first_group(s, list + 1); at < end; at++) {
        const WordInfo *info = infos + at->word;
        const double *maxima = sets->maxima + info->tree * width;
        Word leaves = branch->leaves[at->word] & at->leaves;
        for (needed |= leaves; leaves; leaves &= leaves - 1, s->work++) {
            const double *values = lowest_values(s, info, leaves);
            int64_t bit = lowest_bit(leaves);
            double share = SHARES[1 + (branch->needing[2][at->word] >> bit & 1) +
                                  2 * (branch->needing[3][at->word] >> bit & 1)];
            for (int64_t j = 0; j < width; j++)
                best[j] = higher_of(best[j], (values[j] - maxima[j]) * share);
        }
        if (at + 1 < end && infos[at[1].word].tree == info->tree)
            continue;
        while (at->word >= sets->output_ends[output])
            output++;
        for (int64_t j = 0; j < width; j++) {
            gains[output + j] += best[j];
            best[j] = 0;
        }
        s->work++;
    }
    return needed != 0;
}

/* Keep the features that a leaf needs. Moves of negative cost, which a density can give, are kept
 * too, and come first. Then come the greatest gains. */
static void order_features(Search *s, Branch *branch, int64_t changes_left) {
    int64_t m = s->forest->n_scores, count = 0;
    for (int64_t rank = 0; rank < branch->n_free; rank++) {
        int64_t feature = branch->order[rank].index;
        double min_cost = s->domains[feature].min_cost, gain = 0;
        /* A constant count lets the compiler unroll the innermost loop. */
        int is_needed = s->forest->width > 1 ? sum_vector_shares(s, branch, feature)
                        : changes_left == 1  ? sum_shares(s, branch, feature, 1)
                                             : sum_shares(s, branch, feature, 3);
        for (int64_t j = 0; j < m; j++)
            gain += s->gains[feature * m + j];
        if (is_needed || min_cost < 0)
            branch->order[count++] =
                (Ranked){min_cost < 0 ? min_cost : 1 / (gain + 1e-300), feature};
    }
    branch->n_free = count;
    sort_ranked(branch->order, count);
}

/* Sort the free features in the branch's `order`, and drop those that are of no use. Each of its
 * `margin_bounds` holds when that feature moves and those before it stay. Returns a bound on the
 * margin when they all stay. */
double rank_features(Search *s, Branch *branch, int64_t changes_left) {
    int64_t m = s->forest->n_scores;
    double *staying = s->scratch, *scores = staying + m, *sums = scores + m, *peaks = sums + m;
    count_needs(s, branch, changes_left);
    bound_scores(s, branch->needing[0], staying);
    order_features(s, branch, changes_left);
    memset(sums, 0, 2 * (size_t)m * sizeof(double));
    for (int64_t rank = branch->n_free - 1; rank >= 0; rank--) {
        const double *gains = s->gains + branch->order[rank].index * m;
        for (int64_t j = 0; j < m; j++) {
            double later = lower_of(sums[j], (double)(changes_left - 1) * peaks[j]);
            scores[j] = staying[j] + gains[j] + later;
            sums[j] += gains[j];
            peaks[j] = higher_of(peaks[j], gains[j]);
        }
        branch->margin_bounds[rank] = margin_of(s->forest, scores);
    }
    s->work += branch->n_free * (m + 2);
    return margin_of(s->forest, staying);
}
