/* Between rows in memory and vectors that hold one row in each lane. */
#ifndef SCFE_TRANSPOSE_H
#define SCFE_TRANSPOSE_H

#include "vector.h"

/* The lanes of `a` and `b` in turn, from lane `first` on. Clang finds the shuffle by itself. */
INLINE vec interleave(vec a, vec b, const int first) {
#if defined(VECTOR_BYTES) && !defined(__clang__)
    mask picks = {0};
    UNROLL for (int i = 0; i < LANES; i++) picks[i] = first + i / 2 + i % 2 * LANES;
    return __builtin_shuffle(a, b, picks);
#else
    vec out = ZERO;
    UNROLL for (int i = 0; i < LANES; i++) LANE(out, i) =
        i % 2 ? LANE(b, first + i / 2) : LANE(a, first + i / 2);
    return out;
#endif
}

/* Interleaving the two halves of a square log2(LANES) times transposes it. */
INLINE void transpose(vec *square) {
    const int n_rounds = (LANES > 1) + (LANES > 2) + (LANES > 4) + (LANES > 8);
    _Static_assert(LANES <= 16, "a wider vector takes more rounds");
    UNROLL for (int round = 0; round < n_rounds; round++) {
        vec next[LANES];
        UNROLL for (int i = 0; i < LANES; i++) next[i] =
            interleave(square[i / 2], square[(i + LANES) / 2], i % 2 * LANES / 2);
        UNROLL for (int i = 0; i < LANES; i++) square[i] = next[i];
    }
}

/* Where the square that would start at column `j` does: the last one overlaps the one before. */
INLINE int64_t square_at(int64_t j, int64_t n_columns) {
    return j + LANES <= n_columns ? j : n_columns - LANES;
}

/* `rows` has one row for each lane. */
static void into_lanes(vec *out, const real *const *rows, int64_t n_columns) {
    if (n_columns < LANES) {
        for (int64_t j = 0; j < n_columns; j++) {
            vec column = ZERO;
            UNROLL for (int lane = 0; lane < LANES; lane++) LANE(column, lane) = rows[lane][j];
            out[j] = column;
        }
        return;
    }
    for (int64_t j = 0; j < n_columns; j += LANES) {
        int64_t first = square_at(j, n_columns);
        vec square[LANES];
        UNROLL for (int i = 0; i < LANES; i++) square[i] = load(rows[i] + first);
        transpose(square);
        UNROLL for (int i = 0; i < LANES; i++) out[first + i] = square[i];
    }
}

/* `rows` has one row for each of the first `n_rows` lanes. */
static void out_of_lanes(real *const *rows, int n_rows, const vec *in, int64_t n_columns) {
    if (n_columns < LANES || n_rows < LANES) {
        for (int lane = 0; lane < n_rows; lane++)
            for (int64_t j = 0; j < n_columns; j++)
                rows[lane][j] = LANE(in[j], lane);
        return;
    }
    for (int64_t j = 0; j < n_columns; j += LANES) {
        int64_t first = square_at(j, n_columns);
        vec square[LANES];
        UNROLL for (int i = 0; i < LANES; i++) square[i] = in[first + i];
        transpose(square);
        UNROLL for (int i = 0; i < LANES; i++) save(rows[i] + first, square[i]);
    }
}

/* How many lanes of a tile have a row of their own. */
INLINE int lanes_in_use(int64_t tile, int64_t n_rows) {
    return n_rows - tile * LANES < LANES ? (int)(n_rows - tile * LANES) : LANES;
}

/* A tile's rows of a row-major array into lanes. Lanes past the last row repeat it. */
static void load_rows(vec *out, const real *matrix, int64_t stride, int64_t n_columns, int64_t tile,
                      int64_t n_rows) {
    const real *rows[LANES];
    for (int lane = 0, last = lanes_in_use(tile, n_rows) - 1; lane < LANES; lane++)
        rows[lane] = matrix + (tile * LANES + (lane < last ? lane : last)) * stride;
    into_lanes(out, rows, n_columns);
}

static void store_rows(real *matrix, const vec *in, int64_t n_columns, int64_t tile,
                       int64_t n_rows) {
    real *rows[LANES];
    int n = lanes_in_use(tile, n_rows);
    for (int lane = 0; lane < n; lane++)
        rows[lane] = matrix + (tile * LANES + lane) * n_columns;
    out_of_lanes(rows, n, in, n_columns);
}

#endif
