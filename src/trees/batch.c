/* Share the rows of a batch among threads. */
#include "search.h"

int forest_search(const Forest *forest, const Batch *batch, const Effort *effort,
                  const Answers *answers) {
    int failed = 0;
#ifdef _OPENMP
#pragma omp parallel num_threads(effort->threads) if (effort -> threads > 1) reduction(| : failed)
#endif
    {
        Search *s = malloc(sizeof(Search));
        int ready = s && open_search(s, forest, batch, answers);
        int64_t row;
#ifdef _OPENMP
#pragma omp for schedule(dynamic)
#endif
        for (row = 0; row < batch->n_rows; row++) {
            if (!ready || answers->progress[row] != PENDING || s->work > effort->slice)
                continue;
            answers->progress[row] = search_row(s, row, effort) ? EXHAUSTED : SEARCHED;
            ready = !s->out_of_memory;
        }
        failed |= !ready;
        if (s)
            close_search(s);
        free(s);
    }
    return !failed;
}
