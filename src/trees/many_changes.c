/* Branch and bound on the relaxation, for answers with too many changes to try sets of features. */
#include "relaxation.h"

/* Only a row that costs under this share of the best is sought. A bound of that share proves the
 * answer to be within 1% in distance, and a higher one takes far longer. */
#define SOUGHT 0.982
/* Subgradient steps, from nothing and from the prices of the last branch. */
#define ROOT_STEPS 100
#define BRANCH_STEPS 20

static void set_costs(Search *s, Relaxation *r) {
    const int64_t d = s->forest->n_features;
    for (int64_t j = 0; j < d; j++) {
        const Domain *legal = s->legal + j;
        const int64_t start = s->forest->bin_start[j], end = s->forest->bin_start[j + 1];
        const int64_t own = s->own[j];
        memcpy(r->cost + start, s->cost + start, (size_t)(end - start) * sizeof(double));
        r->spans[j] = (Span){legal->first, legal->last};
        if (legal->state == FIXED)
            r->spans[j] = (Span){own, own};
        else if (legal->state == FREE)
            r->spans[j] = (Span){lesser(legal->first, own), greater(legal->last, own)};
        if (legal->state != MOVED && own >= 0)
            r->cost[own] = 0;
        running_minima(r->cost, start, end, r->least_to, r->least_from);
    }
    r->spans[d] = (Span){s->own[d], s->own[d]};
}

static double least_of_spans(const Search *s, const Relaxation *r) {
    double least = 0;
    for (int64_t j = 0; j < s->forest->n_features; j++)
        least += r->spans[j].first < 0 ? 0 : least_in(r, r->spans[j]);
    return least;
}

/* Drop from the ends of each span the bins that cost too much, or with which the bound fails. */
static void trim_spans(const Search *s, Relaxation *r, double room) {
    const double slack = r->margin + s->forest->tolerance;
    for (int64_t j = 0; j < s->forest->n_features; j++) {
        Span *span = r->spans + j;
        if (span->first == span->last)
            continue;
        const double dearest = least_in(r, *span) + room, least = r->best_reward[j] - slack;
        while (span->first < span->last &&
               (r->cost[span->first] >= dearest || r->reward[span->first] < least))
            span->first++;
        while (span->first < span->last &&
               (r->cost[span->last] >= dearest || r->reward[span->last] < least))
            span->last--;
    }
}

/* Move the point to each feature's commonest bin, and make that valid and cheap. */
static void round_shares(Search *s, const Relaxation *r) {
    for (int64_t j = 0; j < s->forest->n_features; j++) {
        int64_t commonest = r->spans[j].first;
        for (int64_t bin = commonest + 1; bin <= r->spans[j].last; bin++)
            commonest = r->share[bin] > r->share[commonest] ? bin : commonest;
        s->point[j] = commonest == s->own[j] && s->legal[j].state != MOVED ? STAY : commonest;
    }
    climb_from_point(s);
}

typedef struct {
    int64_t feature, last_low;
    int likelier; /* the half that its feature has picked more often */
} Cut;

/* Cut the feature that is least decided, by what is at stake at each of its thresholds. */
static Cut choose_cut(const Search *s, Relaxation *r) {
    double *stake = r->reward, most = -1;
    Cut cut = {-1, 0, 0};
    for (int64_t j = 0; j < s->forest->n_features; j++)
        for (int64_t bin = r->spans[j].first; bin < r->spans[j].last; bin++) {
            const double step = fabs(r->cost[bin + 1] - r->cost[bin]);
            stake[bin] = step < INFINITY ? r->weight * step : 0;
        }
    for (int64_t f = 0; f < r->n_forks; f++) {
        const PricedFork *fork = r->forks + f;
        const Span span = r->spans[fork->feature];
        const int64_t bin = fork->last_low >= 0 ? fork->last_low : (span.first + span.last) / 2;
        if (span.first <= bin && bin < span.last)
            stake[bin] += r->price[2 * f] + r->price[2 * f + 1];
    }
    for (int64_t j = 0; j < s->forest->n_features; j++) {
        const Span span = r->spans[j];
        double below = 0, doubt = 0;
        for (int64_t bin = span.first; bin < span.last; bin++) {
            below += r->share[bin];
            doubt += stake[bin] = (stake[bin] + 1e-12) * (fabs(below * (1 - below)) + 1e-3);
        }
        if (span.first == span.last || doubt <= most)
            continue;
        most = doubt, cut = (Cut){j, span.first, 0};
        for (below = r->share[span.first], doubt = doubt / 2 - stake[span.first];
             doubt > 0 && cut.last_low + 1 < span.last; doubt -= stake[cut.last_low])
            below += r->share[++cut.last_low];
        cut.likelier = below < 0.5;
    }
    return cut;
}

/* Search the spans, and return a lower bound on the cost of their valid rows. */
static double branch(Search *s, Relaxation *r, int64_t depth, double bound) {
    const int64_t d = s->forest->n_features;
    const double limit = lower_of(s->limit, SOUGHT * s->best), least = least_of_spans(s, r);
    bound = higher_of(bound, least);
    if (bound >= limit || depth == MAX_DEPTH || !has_work_left(s))
        return bound;
    list_forks(s, r, limit - least);
    lower_margin(s, r, limit, depth ? BRANCH_STEPS : ROOT_STEPS);
    if (r->margin < -s->forest->tolerance)
        return limit;
    bound = higher_of(bound, limit - (r->margin + s->forest->tolerance) / r->weight);
    if (depth % 2 == 0)
        round_shares(s, r);
    trim_spans(s, r, limit - least);
    const Cut cut = choose_cut(s, r);
    Buffer *saved = &s->branches[depth].memory;
    if (cut.feature < 0) {
        round_shares(s, r);
        return lower_of(limit, least_of_spans(s, r));
    }
    if (!reserve(s, saved, d * (int64_t)sizeof(Span), 1))
        return bound;
    memcpy(saved->items, r->spans, (size_t)d * sizeof(Span));
    double halves = limit;
    const double weight = r->weight;
    for (int turn = 0; turn < 2; turn++) {
        memcpy(r->spans, saved->items, (size_t)d * sizeof(Span));
        if (cut.likelier ^ turn)
            r->spans[cut.feature].first = cut.last_low + 1;
        else
            r->spans[cut.feature].last = cut.last_low;
        r->weight = weight;
        halves = lower_of(halves, branch(s, r, depth + 1, bound));
    }
    return halves;
}

int suits_many_changes(const Search *s) {
    const Forest *forest = s->forest;
    int suits = forest->n_scores == 1 && s->batch->radius == INFINITY && s->kept->slack == 0 &&
                0 < s->limit && s->limit < INFINITY;
    for (int64_t j = 0; j < forest->n_features; j++)
        suits &= s->legal[j].state != FREE || s->own[j] >= 0;
    return suits;
}

double search_many_changes(Search *s) {
    Relaxation r;
    if (!open_relaxation(s, &r))
        return -INFINITY;
    drop_costly_bins(s);
    set_costs(s, &r);
    for (int64_t j = 0; j < s->forest->n_features; j++)
        s->point[j] = s->legal[j].state == MOVED ? s->best_bin[j] : STAY;
    /* If gains grow with the root of the cost, this is their slope at the best answer. */
    r.weight = higher_of(-score_point(s), s->forest->tolerance + 1e-9) / (2 * s->limit);
    return branch(s, &r, 0, 0);
}
