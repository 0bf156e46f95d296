/* The projection on {at most m non-zeros} ∩ box, alone or with a penalty: threshold each feature,
 * and keep the m that gain most over staying at 0. Ties go to the first. */
#ifndef SCFE_L0_H
#define SCFE_L0_H

#include "elementwise.h"
#include "top_m.h"

#define NO_GAIN R(-1) /* the key of a feature that stays at 0 */

/* Fills `x`, and `spare` with keys. A key is √(2·gain), which cannot overflow or underflow. Unless
 * the feature is forced, that is at most |z|, and exactly |z| if it keeps its z at no cost. */
APART void rank_features(const ProxRows *rows, real weight, Power power) {
    const ProxRows r = *rows;
    threshold_all(rows, weight, power, r.x);
    if (weight == 0 && !r.has_box) {
        for (int64_t j = 0; j < r.d; j++)
            r.spare[j] = pick(r.x[j] != 0, vabs(r.x[j]), splat(NO_GAIN));
        return;
    }
    for (int64_t j = 0; j < r.d; j++) {
        vec size = vabs(r.x[j]), rate = vabs(r.z[j]) - R(0.5) * size;
        if (weight != 0)
            rate -= weight * abs_power(size, power) / size;
        vec key =
            vmin(vsqrt(size) * vsqrt(vmax(rate, ZERO)) * R(1.41421356237309505), vabs(r.z[j]));
        if (weight == 0)
            key = pick(r.x[j] == r.z[j], size, key);
        key = pick(size > 0, key, splat(NO_GAIN));
        r.spare[j] = r.has_box ? pick(is_forced(&r, j), splat(INF), key) : key;
    }
}

/* A tile of rows. Returns whether the input was sound. */
static int project_l0_across(const ProxJob *job, int64_t tile, vec *scratch) {
    ProxRows r = load_across(job, tile, scratch);
    if (!is_sound(&r) || most_forced(&r) > job->max_changes)
        return 0;
    rank_features(&r, R(job->weight), job->power);
    vec *keys = r.spare, cut = mth_largest(keys, r.d, job->max_changes);
    bits room = to_bits(ZERO) + (natural)job->max_changes;
    for (int64_t j = 0; j < r.d; j++)
        room -= (bits)(keys[j] > cut) & 1;
    for (int64_t j = 0; j < r.d; j++) {
        mask tied = (keys[j] == cut) & (room != 0);
        room -= (bits)tied & 1;
        r.x[j] = only(tied | (keys[j] > cut), r.x[j]);
    }
    store_rows(job->out, r.x, r.d, tile, job->n_rows);
    return 1;
}

/* The features of one row that may yet be among the best, in the row's order. */
typedef struct {
    int64_t *columns;
    real *keys, *values;
    int64_t n;
} Candidates;

static int64_t count_at_least(const Candidates *c, real least) {
    bits counts = to_bits(ZERO);
    for (int64_t j = 0; j * LANES < c->n; j++)
        counts += (bits)(((const vec *)c->keys)[j] >= least) & 1;
    natural count = 0;
    for (int lane = 0; lane < LANES; lane++)
        count += LANE(counts, lane);
    return (int64_t)count;
}

/* Keeps the best m of more than m. Returns a key that a later feature must exceed to matter. */
static real keep_best(Candidates *c, int64_t m) {
    for (int lane = 0; lane < LANES; lane++)
        c->keys[c->n + lane] = NO_GAIN;
    /* The cut is built a bit at a time, as in `mth_by_bits`, until just m keys reach it. */
    natural found = 0;
    real cut = 0;
    int64_t n_reaching = c->n, n_above = 0;
    for (natural bit = SIGN_BIT >> 1; bit && n_reaching > m; bit >>= 1) {
        natural trial = found | bit;
        real least;
        memcpy(&least, &trial, sizeof least);
        int64_t count = count_at_least(c, least);
        if (count >= m)
            found = trial, cut = least, n_reaching = count;
        else
            n_above = count; /* the last such trial is the float just above the cut */
    }
    int64_t room = m - n_above, n = 0;
    for (int64_t i = 0; i < c->n; i++) {
        real key = c->keys[i];
        int tied = (key == cut) & (room > 0);
        c->columns[n] = c->columns[i], c->values[n] = c->values[i], c->keys[n] = key;
        room -= tied;
        n += tied | (key > cut);
    }
    c->n = n;
    return cut;
}

static int any_larger(const ProxRows *r, real size) {
    mask larger = ZERO != ZERO;
    for (int64_t j = 0; j < r->d; j++)
        larger |= vabs(r->z[j]) > size;
    return any(larger);
}

/* One row, read once. The cut rises as it goes, so most of a long row needs no ranking. */
static int project_l0_along(const ProxJob *job, int64_t row, vec *scratch) {
    int64_t d = job->n_columns, m = job->max_changes, n_forced = 0;
    int64_t size = CANDIDATE_VECTORS(d, m, LANES);
    Candidates c = {(int64_t *)scratch, (real *)(scratch + 2 * size), (real *)(scratch + 3 * size),
                    0};
    real cut = m ? NO_GAIN : INF;
    for (int64_t first = 0; first < d; first += PROX_CHUNK) {
        ProxRows r =
            load_along(job, row * d + first, fewer(PROX_CHUNK, d - first), scratch + 4 * size);
        int64_t forced_here = most_forced(&r);
        n_forced += forced_here;
        if (!is_sound(&r) || n_forced > m)
            return 0;
        if (!forced_here && !any_larger(&r, cut))
            continue;
        rank_features(&r, R(job->weight), job->power);
        for (int64_t j = 0; j < r.d; j++) {
            if (!any(r.spare[j] > cut))
                continue;
            int64_t n = c.n;
            for (int64_t at = j * LANES; at < (j + 1) * LANES; at++) {
                real key = ((real *)r.spare)[at];
                c.columns[n] = first + at, c.values[n] = ((real *)r.x)[at], c.keys[n] = key;
                n += key > cut;
            }
            c.n = n;
            if (n >= MOST_CANDIDATES(m))
                cut = keep_best(&c, m);
        }
    }
    if (c.n > m)
        keep_best(&c, m);
    real *out = (real *)job->out + row * d;
    memset(out, 0, (size_t)d * sizeof(real));
    for (int64_t i = 0; i < c.n; i++)
        out[c.columns[i]] = c.values[i];
    return 1;
}

static void project_l0_kernel(const void *spec, int64_t tile, void *scratch) {
    const ProxJob *job = spec;
    if (!(job->along_rows ? project_l0_along : project_l0_across)(job, job->first_tile + tile,
                                                                  scratch))
        job->faults[tile] = 1;
}

#endif
