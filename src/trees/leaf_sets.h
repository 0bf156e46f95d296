/* The leaves that one row can reach, as sets of bits.
 *
 * A tree's leaves fill one word or more. After a word's leaves comes one more bit, which is always
 * set. Where each leaf holds one value, a word's leaves run from the greatest down, and that last
 * bit has the value -infinity. So the lowest bit of a set is its best leaf in that word, and a
 * bound on a tree takes no walk through it. */
#ifndef SCFE_LEAF_SETS_H
#define SCFE_LEAF_SETS_H

#include <stdint.h>

typedef uint64_t Word;

#ifdef _MSC_VER
#include <intrin.h>
static inline int64_t lowest_bit(Word word) {
    unsigned long bit;
    _BitScanForward64(&bit, word);
    return bit;
}
#else
static inline int64_t lowest_bit(Word word) { return (unsigned)__builtin_ctzll(word); }
#endif

/* A split that the row can pass on either side. The leaves from `first` up to `middle` lie on the
 * side `near`, and those from there up to `end` on the other. */
typedef struct {
    int64_t split, near, first, middle, end;
} Fork;

/* A tree's leaves and forks end here, and start where those of the tree before it end. */
typedef struct {
    int64_t leaves, forks;
} TreeEnd;

typedef struct {
    int64_t first; /* its first place in `values`, or in `leaves` if a leaf holds several */
    int32_t tree, ends_tree; /* counting only the trees that have words */
} WordInfo;

/* The leaves of one word that share a condition on one feature. */
typedef struct {
    Word leaves;
    int32_t word;
    int32_t detail; /* in UP_TO, the bin; in NEED_SIDE, twice the split plus the side */
} Group;

/* Groups are listed by their condition. These lists are kept for each feature: */
enum {
    NEED_MOVE, /* out of reach if it stays. A word has one group at most, and words are in order */
    NEED_STAY, /* out of reach if it moves */
    NEED_SIDE, /* under a split whose sides are not two runs of bins */
    FEATURE_LISTS
};
/* And these for each bin: */
enum {
    UP_TO,   /* the feature must be in this bin or a lower one */
    FROM_ON, /* in this bin or a higher one */
    BIN_LISTS
};

/* Memory that grows, and is kept from row to row. */
typedef struct {
    void *items;
    int64_t capacity;
} Buffer;

typedef struct {
    /* The trees without the leaves that are out of reach. Forks come after their subtrees. */
    int64_t *leaves;
    Fork *forks;
    TreeEnd *tree_ends;
    int64_t n_leaves, n_forks;

    /* `base` sums the trees that are down to one leaf. Words are in the order of their outputs. */
    double *base;
    int64_t *output_ends;
    int64_t n_words, n_trees, n_values, n_groups;
    double *maxima;            /* each tree's greatest values in the set that was bounded last */
    Buffer all, infos, values; /* of Word, WordInfo and double */
    Buffer groups, unsorted, keys; /* of Group, Group and int64_t */
    int64_t *list_start;
    Word *needs; /* for each feature, while a word is being listed */
} LeafSets;

#endif
