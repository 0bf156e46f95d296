/* The memory of an affine bound, and the choice of its instruction set. */
#include <stdlib.h>

#include "../simd/variants.h"
#include "affine.h"

BoundFunction bound_base, bound_avx2;

int open_affine(Affine *a, const DenseNetwork *network, const FirstLayer *first, int64_t d) {
    *a = (Affine){.network = network, .first = first, .bound = FASTEST(bound)};
    for (int64_t l = 0; l < network->n_layers; l++)
        if (network->layers[l].n_outputs > a->widest)
            a->widest = network->layers[l].n_outputs;
    const int64_t form = (COEFFICIENTS + d) * a->widest, units = network->n_layers * a->widest;
    a->features = malloc((size_t)(d + a->widest + 1) * sizeof *a->features);
    a->slope = malloc((size_t)(4 * units + 2 * a->widest + d + 2 * form) * sizeof *a->slope);
    if (!a->features || !a->slope)
        return 0;
    a->inputs = a->features + d;
    a->gap = a->slope + units, a->added = a->gap + units, a->centre = a->added + units;
    a->weight = a->centre + units, a->next_weight = a->weight + a->widest;
    a->influence = a->next_weight + a->widest;
    a->form = a->influence + d, a->spare = a->form + form;
    return 1;
}

void close_affine(Affine *a) {
    free(a->features);
    free(a->slope);
}
