/* The point nearest the origin in some half-spaces: Goldfarb and Idnani's dual active-set method.
 */
#ifndef SCFE_NEAREST_H
#define SCFE_NEAREST_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#define MOST_DIMENSIONS 24
#define MOST_HALF_SPACES 160
#define NEAREST_ROUNDING 1e-11

/* Half-space c is normals[c] . y >= offsets[c], with a normal of length 1. */
typedef struct {
    int m, count;
    double normals[MOST_HALF_SPACES][MOST_DIMENSIONS], offsets[MOST_HALF_SPACES];
} HalfSpaces;

enum { NONE_IS_NEARER, FOUND_NEAREST, GAVE_UP };

static inline double dot(const double *a, const double *b, int m) {
    double sum = 0;
    for (int i = 0; i < m; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Split `normal` into a combination of the active normals, and a remainder across them all. */
static inline void decompose(const HalfSpaces *h, const int *active, int n, const double *normal,
                             double *shares, double *remainder) {
    double basis[MOST_DIMENSIONS][MOST_DIMENSIONS], r[MOST_DIMENSIONS + 1][MOST_DIMENSIONS];
    for (int a = 0; a <= n; a++) {
        double *vector = a < n ? basis[a] : remainder;
        memcpy(vector, a < n ? h->normals[active[a]] : normal, (size_t)h->m * sizeof *vector);
        for (int b = 0; b < a; b++) {
            r[a][b] = dot(vector, basis[b], h->m);
            for (int i = 0; i < h->m; i++)
                vector[i] -= r[a][b] * basis[b][i];
        }
        if (a == n)
            break;
        r[a][a] = sqrt(dot(vector, vector, h->m));
        for (int i = 0; i < h->m; i++)
            vector[i] /= r[a][a];
    }
    for (int a = n - 1; a >= 0; a--) {
        shares[a] = r[n][a];
        for (int b = a + 1; b < n; b++)
            shares[a] -= r[b][a] * shares[b];
        shares[a] /= r[a][a];
    }
}

/* The iterates only get further from the origin, so it stops once their square reaches `limit`. */
static inline int find_nearest(const HalfSpaces *h, double limit, double *y) {
    int active[MOST_DIMENSIONS], n = 0, entering = -1;
    double weights[MOST_DIMENSIONS], shares[MOST_DIMENSIONS], way[MOST_DIMENSIONS], weight = 0;
    memset(y, 0, (size_t)h->m * sizeof *y);
    for (int step = 0; step < 8 * (h->m + h->count); step++) {
        if (!(dot(y, y, h->m) < limit))
            return NONE_IS_NEARER;
        if (entering < 0) {
            double worst = NEAREST_ROUNDING * (1 + sqrt(dot(y, y, h->m)));
            for (int c = 0; c < h->count; c++) {
                const double gap = h->offsets[c] - dot(h->normals[c], y, h->m);
                if (gap > worst)
                    worst = gap, entering = c;
            }
            if (entering < 0)
                return FOUND_NEAREST;
            weight = 0;
        }
        decompose(h, active, n, h->normals[entering], shares, way);
        const double squares = n < h->m ? dot(way, way, h->m) : 0;
        const double gap = h->offsets[entering] - dot(h->normals[entering], y, h->m);
        double length = squares > 1e-18 ? gap / squares : INFINITY;
        int leaving = -1;
        for (int a = 0; a < n; a++)
            if (shares[a] > 1e-12 && weights[a] / shares[a] < length)
                length = weights[a] / shares[a], leaving = a;
        if (length == INFINITY)
            return NONE_IS_NEARER;
        for (int i = 0; squares > 1e-18 && i < h->m; i++)
            y[i] += length * way[i];
        for (int a = 0; a < n; a++)
            weights[a] -= length * shares[a];
        weight += length;
        if (leaving >= 0) {
            n--, active[leaving] = active[n], weights[leaving] = weights[n];
        } else {
            active[n] = entering, weights[n++] = weight, entering = -1;
        }
    }
    return GAVE_UP;
}

#endif
