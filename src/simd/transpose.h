/* Between rows in memory and vectors that hold one row in each lane. */
#ifndef SCFE_TRANSPOSE_H
#define SCFE_TRANSPOSE_H

#include "vector.h"

/* Shuffles inside each 16-byte part of a vector are far quicker than those across parts. */
#ifdef VECTOR_BYTES
#define PART ((int)(16 / sizeof(real)))
#else
#define PART 1
#endif

/* In each run of `span` lanes, the `unit`s of `a` and `b` in turn, from one `half` of the run. */
INLINE int source_of(int lane, const int unit, const int span, const int half) {
    int turn = lane % span / unit;
    return turn % 2 * LANES + lane - lane % span + half * span / 2 + turn / 2 * unit + lane % unit;
}

/* Clang finds the shuffle by itself. */
INLINE vec interleave(vec a, vec b, const int unit, const int span, const int half) {
#if defined(VECTOR_BYTES) && !defined(__clang__)
    mask picks = {0};
    UNROLL for (int i = 0; i < LANES; i++) picks[i] = source_of(i, unit, span, half);
    return __builtin_shuffle(a, b, picks);
#else
    vec out = ZERO;
    UNROLL for (int i = 0; i < LANES; i++) {
        int from = source_of(i, unit, span, half);
        LANE(out, i) = from < LANES ? LANE(a, from) : LANE(b, from - LANES);
    }
    return out;
#endif
}

/* Interleaving the two halves of n vectors log2(n) times transposes n x n units. The vectors are
 * `unit` apart. */
INLINE void transpose_units(vec *square, const int n, const int unit) {
    _Static_assert(PART <= 4 && LANES / PART <= 4, "a wider vector takes more rounds");
    UNROLL for (int round = 0; round < n / 2; round++) {
        vec next[4];
        UNROLL for (int i = 0; i < n; i++) next[i] =
            interleave(square[i / 2 * unit], square[(i + n) / 2 * unit], unit, n * unit, i % 2);
        UNROLL for (int i = 0; i < n; i++) square[i * unit] = next[i];
    }
}

INLINE void transpose(vec *square) {
    UNROLL for (int first = 0; first < LANES; first += PART)
        transpose_units(square + first, PART, 1);
    UNROLL for (int first = 0; first < PART; first++)
        transpose_units(square + first, LANES / PART, PART);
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
