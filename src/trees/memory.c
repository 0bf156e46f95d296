/* The memory that one thread keeps from row to row. */
#include "search.h"

static void *zeros(Search *s, int64_t count, size_t size) {
    void *memory = calloc((size_t)count + 1, size);
    s->out_of_memory |= memory == NULL;
    return memory;
}

/* For the arrays as large as the forest, of which most rows use a small part. */
static void *unset(Search *s, int64_t count, size_t size) {
    void *memory = malloc(((size_t)count + 1) * size);
    s->out_of_memory |= memory == NULL;
    return memory;
}

int open_search(Search *s, const Forest *forest, const Batch *batch, const KeptRows *kept) {
    int64_t d = forest->n_features + 1, n_bins = forest->bin_start[d], m = forest->n_scores;
    *s = (Search){.forest = forest, .batch = batch, .kept = kept, .n_bins = n_bins};
    LeafSets *sets = &s->sets;

    s->legal = zeros(s, 3 * d, sizeof(Domain));
    s->by_min_cost = zeros(s, d + batch->n_target_rows, sizeof(Ranked));
    s->best_bin = zeros(s, 7 * d + m + count_lists(s) + 2, sizeof(int64_t));
    s->code = zeros(s, 6 * n_bins, sizeof(double));
    s->shifts = zeros(s, (n_bins + d) * m, sizeof(double));
    s->scores = zeros(s, 7 * m + d * m + forest->n_trees * forest->width, sizeof(double));
    s->scanned = zeros(s, 2 * d, sizeof(Span));
    s->reached = zeros(s, 2 * forest->n_trees, sizeof(int64_t));
    sets->needs = zeros(s, d, sizeof(Word));
    sets->tree_ends = zeros(s, forest->n_trees + 1, sizeof(TreeEnd));
    sets->leaves = unset(s, forest->n_nodes + forest->n_trees, sizeof(int64_t));
    sets->forks = unset(s, forest->n_nodes, sizeof(Fork));
    for (int64_t j = 0; j < forest->n_features && !s->box.forest; j++)
        if (batch->grids[j].tolerance > 0)
            s->out_of_memory |= !open_box(&s->box, forest);
    if (s->out_of_memory)
        return 0;

    s->domains = s->legal + d;
    s->unfinished = s->reached + forest->n_trees;
    s->on_path = s->scanned + d;
    s->listed = s->domains + d;
    s->target_order = s->by_min_cost + d;
    int64_t **lists[] = {&s->point, &s->bins,    &s->visited,       &s->trial,
                         &s->moved, &s->touched, &sets->output_ends};
    for (int i = 0; i < 7; i++)
        *lists[i] = s->best_bin + (i + 1) * d;
    sets->list_start = sets->output_ends + m;
    double **tables[] = {&s->cost, &s->ball_use, &s->least_to, &s->least_from, &s->margins};
    for (int i = 0; i < 5; i++)
        *tables[i] = s->code + (i + 1) * n_bins;
    s->scratch = s->scores + m;
    sets->base = s->scratch + 5 * m;
    s->gains = sets->base + m;
    sets->maxima = s->gains + d * m;
    return 1;
}

/* Make room for `count` items, and keep those that it holds. Returns 0 if memory has run out. */
int reserve(Search *s, Buffer *buffer, int64_t count, size_t size) {
    if (count >= buffer->capacity) {
        int64_t capacity = count + count / 2 + 1;
        void *items = realloc(buffer->items, (size_t)capacity * size);
        s->out_of_memory |= items == NULL;
        if (items)
            *buffer = (Buffer){items, capacity};
    }
    return !s->out_of_memory;
}

int reserve_branch(Search *s, Branch *branch, int64_t n_features, int64_t n_words) {
    size_t per_feature = sizeof(Domain) + sizeof(Ranked) + sizeof(double);
    size_t bytes = (size_t)n_features * per_feature + (size_t)(5 * n_words) * sizeof(Word);
    if (!reserve(s, &branch->memory, (int64_t)bytes, 1))
        return 0;
    branch->domains = branch->memory.items;
    branch->order = (Ranked *)(branch->domains + n_features);
    branch->margin_bounds = (double *)(branch->order + n_features);
    branch->leaves = (Word *)(branch->margin_bounds + n_features);
    for (int n = 0; n < 4; n++)
        branch->needing[n] = branch->leaves + (n + 1) * n_words;
    return 1;
}

void close_search(Search *s) {
    LeafSets *sets = &s->sets;
    close_box(&s->box);
    for (int depth = 0; depth < MAX_DEPTH; depth++)
        free(s->branches[depth].memory.items);
    void *arrays[] = {s->legal,
                      s->by_min_cost,
                      s->best_bin,
                      s->code,
                      s->shifts,
                      s->scores,
                      s->scanned,
                      s->reached,
                      sets->needs,
                      sets->tree_ends,
                      sets->leaves,
                      sets->forks,
                      sets->all.items,
                      sets->infos.items,
                      sets->values.items,
                      sets->groups.items,
                      sets->unsorted.items,
                      sets->keys.items,
                      s->relaxation.items};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        free(arrays[i]);
}
