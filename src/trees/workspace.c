/* The memory of one thread's search. */
#include "search.h"

static void *zeros(Search *s, int64_t count, size_t size) {
    void *memory = calloc((size_t)count + 1, size);
    s->out_of_memory |= memory == NULL;
    return memory;
}

int open_search(Search *s, const Forest *forest, const Batch *batch, const Answers *answers) {
    *s = (Search){.forest = forest, .batch = batch, .answers = answers};
    int64_t d = forest->n_features + 1, n_cells = forest->cell_start[d], m = forest->n_scores;

    s->legal = zeros(s, 2 * d, sizeof(Domain));
    s->by_price = zeros(s, d + batch->n_anchors, sizeof(Ranked));
    s->best_cell = zeros(s, 8 * d, sizeof(int64_t));
    s->code = zeros(s, 6 * n_cells, sizeof(double));
    s->shifts = zeros(s, (n_cells + 1) * m, sizeof(double));
    s->scores = zeros(s, 5 * m + d + d * m + d * forest->width, sizeof(double));
    if (s->out_of_memory)
        return 0;

    s->domains = s->legal + d;
    s->anchor_order = s->by_price + d;
    int64_t **lists[] = {&s->point, &s->cells,   &s->visited, &s->trial,
                         &s->path,  &s->touched, &s->counts};
    for (int i = 0; i < 7; i++)
        *lists[i] = s->best_cell + (i + 1) * d;
    double **tables[] = {&s->cost, &s->size, &s->least_to, &s->least_from, &s->margins};
    for (int i = 0; i < 5; i++)
        *tables[i] = s->code + (i + 1) * n_cells;
    s->spare = s->scores + m;
    s->positions = s->spare + 4 * m;
    s->gains = s->positions + d;
    s->tree_gains = s->gains + d * m;
    return 1;
}

/* Make room for a cut of up to `n_nodes` nodes. Its old contents are lost. */
int reserve_cut(Search *s, Cut *cut, int64_t n_nodes) {
    const Forest *forest = s->forest;
    if (!cut->trees) {
        int64_t n_tops = forest->n_trees * forest->width, m = forest->n_scores;
        cut->trees = zeros(s, forest->n_trees, sizeof(Tree));
        cut->order = zeros(s, forest->n_features, sizeof(Ranked));
        cut->tops = zeros(s, n_tops + 2 * m + forest->n_features, sizeof(double));
        if (s->out_of_memory)
            return 0;
        cut->base = cut->tops + n_tops;
        cut->bound = cut->base + m;
        cut->hopes = cut->bound + m;
    }
    if (n_nodes > cut->capacity) {
        free(cut->nodes);
        cut->capacity = lesser(2 * n_nodes, forest->n_nodes);
        cut->nodes = malloc((size_t)cut->capacity * sizeof(Node));
        s->out_of_memory |= cut->nodes == NULL;
    }
    return !s->out_of_memory;
}

void close_search(Search *s) {
    for (int depth = 0; depth < MAX_DEPTH; depth++) {
        free(s->cuts[depth].nodes);
        free(s->cuts[depth].trees);
        free(s->cuts[depth].order);
        free(s->cuts[depth].tops);
    }
    free(s->legal);
    free(s->by_price);
    free(s->best_cell);
    free(s->code);
    free(s->shifts);
    free(s->scores);
}

static int compare_ranked(const void *first, const void *second) {
    const Ranked *a = first, *b = second;
    if (a->key < b->key || a->key > b->key)
        return a->key < b->key ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

void sort_ranked(Ranked *items, int64_t count) {
    qsort(items, (size_t)count, sizeof(Ranked), compare_ranked);
}
