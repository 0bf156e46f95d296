/* The one place where the dense kernels meet OpenMP. */
#include <stdlib.h>

#include "kernels.h"

#ifdef _OPENMP
#include <omp.h>
#endif

#define ALIGNMENT 64

int scfe_max_threads(void) {
#ifdef _OPENMP
    return omp_get_max_threads();
#else
    return 0;
#endif
}

int scfe_run(Kernel kernel, const void *job, int64_t n_tiles, size_t scratch_bytes, int threads) {
    if (n_tiles <= 0)
        return 0;
    if (threads > n_tiles)
        threads = (int)n_tiles;
    if (threads < 1 || !scfe_max_threads())
        threads = 1;
    if (scratch_bytes > SIZE_MAX / (size_t)threads - 4 * ALIGNMENT)
        return -1;
    size_t share = (scratch_bytes / ALIGNMENT + 2) * ALIGNMENT;
    char *memory = malloc(share * (size_t)threads + ALIGNMENT);
    if (!memory)
        return -1;
    char *scratch = memory + (ALIGNMENT - (uintptr_t)memory % ALIGNMENT);

    int64_t tile;
    if (threads == 1) {
        /* No region at all: after a fork, libgomp's pool is gone and entering one would hang. */
        for (tile = 0; tile < n_tiles; tile++)
            kernel(job, tile, scratch);
    } else {
#ifdef _OPENMP
#pragma omp parallel for num_threads(threads) schedule(guided)
        for (tile = 0; tile < n_tiles; tile++)
            kernel(job, tile, scratch + share * (size_t)omp_get_thread_num());
#endif
    }
    free(memory);
    return 0;
}
