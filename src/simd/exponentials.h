/* exp of an array of doubles, for the kernels that keep no vectors of their own. */
#ifndef SCFE_EXPONENTIALS_H
#define SCFE_EXPONENTIALS_H

#include <stdint.h>

#include "variants.h"

/* In place. It levels off far below any sum's precision, and before it would overflow. */
void VARIANT(exponentials)(double *values, int64_t n);

#endif
