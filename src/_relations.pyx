# cython: language_level=3, auto_pickle=False
"""Hands formulas and menus to src/rules/. Each array's type and length is checked first."""

from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset
from rules cimport EXACT_POWERS, Legal, Lists, legal_of, lists_of
from views cimport doubles, empty, flags, import_numpy, indices, integers, zeros

cdef object ascontiguousarray, dtype
from numpy import ascontiguousarray, dtype

import_numpy()

cdef object INTEGER = dtype("i8"), FLAG = dtype(bool), BYTE = dtype("u1"), DOUBLE = dtype(float)


cdef extern from "rules/menus.h" nogil:
    enum: OP_CONSTANT, OP_OLD, OP_NEW, OP_SEEN, OP_ROUND, OP_LOOKUP, OP_IN, OP_LESS, N_OPERATIONS

    ctypedef struct Step:
        int64_t operation, first, second, detail, size, varies

    ctypedef struct Column:
        int64_t feature, bits, is_whole, n_levels, n_choices
        double least, most
        const double *levels
        const double *choices

    ctypedef struct CFormula "Formula":
        const Step *steps
        const double *numbers
        const int64_t *features
        int64_t n_steps, n_features
        int always
        Column column

    ctypedef struct Span:
        double least, most

    ctypedef struct Growing:
        char *items
        int64_t n, item_size

    ctypedef struct Costs:
        int64_t n_features
        const double *own
        const double *scale
        const uint8_t *is_category
        const double *terms
        Lists choices
        const double *choice_costs
        double power

    ctypedef struct Boundary:
        CFormula gap
        int is_straight, reads_derived

    ctypedef struct BlockStep:
        int64_t feature, n_due, n_boundaries
        const CFormula *due
        const Boundary *boundaries

    ctypedef struct Block:
        int64_t n_steps, n_members, n_derived, n_always
        const BlockStep *steps
        const int64_t *members
        const CFormula *derived
        const CFormula *always

    ctypedef struct MenuRequest:
        int64_t n_rows, n_features, n_related, n_blocks, max_changes, longest_formula
        const Block *related
        const int64_t *block_of
        Legal legal
        Costs costs
        const double *room
        const double *gaps
        const uint8_t *is_whole_box
        const double *lower
        const double *upper
        const double *low
        const double *high
        const double *centre
        const uint8_t *movable
        const uint8_t *forced
        Lists lists, thresholds
        const double *rises
        const uint8_t *is_number
        const uint8_t *needs_more
        const double *tolerances
        int64_t most_listed, per_side, listed_size, sampled_size

    ctypedef struct MenuResult:
        Growing rows, blocks, n_entries, features, codes
        uint8_t *forced
        uint8_t *is_sampled

    double evaluate(const CFormula *, const double *, const double *, double *)
    int reads_missing(const CFormula *, const double *, const double *)
    Span span_of(const CFormula *, const double *, const double *, const double *, Span *)
    int passes(const CFormula *, double, const double *, const double *)
    int is_broken(const CFormula *, const double *, const double *, double *)
    double held_in(const Column *, double)
    int follow(const CFormula *, const double *, const double *, double *, double *)
    void enter_span(const CFormula *, const double *, double *, double *, Span *)
    double delta_of(const Costs *, int64_t, int64_t, double)
    double size_of(const Costs *, double)
    double cost_of(const Costs *, int64_t, int64_t, double)
    int build_menus(const MenuRequest *, MenuResult *)


cdef class Memory:
    """Keeps alive what some C structs point to."""

    cdef list owners

    def __cinit__(self):
        self.owners = []

    cdef void *reserve(self, int64_t n_bytes) except NULL:
        block = empty(n_bytes // sizeof(double) + 1)
        self.owners.append(block)
        return doubles(block, len(block), True)

    cdef const double *hold_doubles(self, array, int64_t count) except? NULL:
        self.owners.append(ascontiguousarray(array, DOUBLE))
        return doubles(self.owners[-1], count, False)

    cdef const uint8_t *hold_flags(self, array, int64_t count) except? NULL:
        self.owners.append(ascontiguousarray(array, FLAG))
        return flags(self.owners[-1], count, False)


cdef Column column_of(given, Memory memory) except *:
    """From a `Column` of scfe/_rules/rule.py, or None."""
    cdef Column column
    memset(&column, 0, sizeof(Column))
    column.feature = column.n_levels = column.n_choices = -1
    if given is None:
        return column
    column.feature, column.bits, column.is_whole, column.least, column.most, levels, choices = given
    if levels is not None:
        column.n_levels, column.levels = len(levels), memory.hold_doubles(levels, len(levels))
    if choices is not None:
        column.n_choices, column.choices = len(choices), memory.hold_doubles(choices, len(choices))
    return column


def held(column, values):
    """`held_in` for each value."""
    cdef Memory memory = Memory()
    cdef Column own = column_of(column, memory)
    cdef int64_t n = len(values), i
    result = empty(n)
    cdef const double *given = memory.hold_doubles(values, n)
    cdef double *codes = doubles(result, n, True)
    for i in range(n):
        codes[i] = held_in(&own, given[i])
    return result


cdef enum Test:
    READS_MISSING, FAILS, BROKEN, HOLDS


cdef struct Rows:
    int64_t n, d
    const double *old
    const double *low  # the new rows, if there is no box
    const double *high
    void *room


cdef class Formula:
    """Its methods take matrices of codes. src/rules/formula.h says what each means."""

    cdef CFormula own
    cdef tuple arguments
    cdef Memory memory
    cdef int64_t width  # that a row must have

    def __cinit__(self, steps, numbers, features, bint always=False, column=None):
        self.arguments, self.memory = (steps, numbers, features, always, column), Memory()
        self.own.n_steps, self.own.n_features, self.own.always = len(steps), len(features), always
        self.own.steps = <Step *>integers(steps, len(steps) * sizeof(Step) // 8, False)
        self.own.numbers = doubles(numbers, len(numbers), False)
        self.own.column = column_of(column, self.memory)
        self.width = 1 + max(features.tolist() + [self.own.column.feature])
        self.own.features = indices(features, len(features), self.width)
        for at in range(len(steps)):
            if not self.is_sound(at, len(numbers)):
                raise ValueError(f"Step {at} points outside the formula's arrays.")
        if not len(steps):
            raise ValueError("A formula needs a step.")

    def __reduce__(self):
        return Formula, self.arguments

    cdef bint is_sound(self, int64_t at, int64_t n_numbers) noexcept:
        cdef Step step = self.own.steps[at]
        cdef int64_t operation = step.operation, n_read = step.size
        if operation == OP_OLD or operation == OP_NEW:
            return 0 <= step.size < self.width
        if operation > OP_SEEN and not (0 <= step.first < at and 0 <= step.second < at):
            return False
        if operation in (OP_CONSTANT, OP_SEEN, OP_LOOKUP, OP_IN):
            n_read *= self.own.n_features if operation == OP_SEEN else 1
            n_read = 1 if operation == OP_CONSTANT else n_read
            return 0 <= step.detail <= step.detail + n_read <= n_numbers
        if operation == OP_ROUND:
            return abs(step.detail) <= EXACT_POWERS
        return 0 <= operation < N_OPERATIONS and (operation < OP_LESS or step.detail < at)

    cdef Rows rows(self, Memory memory, old, low, high) except *:
        cdef Rows rows
        rows.n, rows.d = old.shape
        if rows.d < self.width:
            raise ValueError(f"The formula reads {self.width} features, not {rows.d}.")
        rows.old = memory.hold_doubles(old, rows.n * rows.d)
        rows.low = rows.high = memory.hold_doubles(low, rows.n * rows.d)
        if high is not None:
            rows.high = memory.hold_doubles(high, rows.n * rows.d)
        rows.room = memory.reserve(self.own.n_steps * sizeof(Span))
        return rows

    def values(self, old, new):
        cdef Memory memory = Memory()
        cdef Rows r = self.rows(memory, old, new, None)
        cdef int64_t i
        result = empty(r.n)
        cdef double *out = doubles(result, r.n, True)
        with nogil:
            for i in range(r.n):
                out[i] = evaluate(&self.own, r.old + i * r.d, r.low + i * r.d, <double *>r.room)
        return result

    def reads_missing(self, old, new):
        return self.test(READS_MISSING, old, new, None)

    def fails(self, old, new):
        """Where a rule is not true, whether or not it binds."""
        return self.test(FAILS, old, new, None)

    def broken(self, old, new):
        return self.test(BROKEN, old, new, None)

    def holds(self, old, low, high):
        """Where a rule surely passes, while each new cell lies between its `low` and `high`."""
        return self.test(HOLDS, old, low, high)

    cdef object test(self, Test test, old_codes, low, high):
        cdef Memory memory = Memory()
        cdef Rows r = self.rows(memory, old_codes, low, high)
        cdef const CFormula *f = &self.own
        cdef const double *old
        cdef const double *new
        cdef double truth
        cdef int64_t i
        result = empty(r.n, FLAG)
        cdef uint8_t *out = flags(result, r.n, True)
        with nogil:
            for i in range(r.n):
                old, new = r.old + i * r.d, r.low + i * r.d
                if test == READS_MISSING:
                    out[i] = reads_missing(f, old, new)
                elif test == FAILS:
                    out[i] = not passes(f, evaluate(f, old, new, <double *>r.room), old, new)
                elif test == BROKEN:
                    out[i] = is_broken(f, old, new, <double *>r.room)
                else:
                    truth = span_of(f, old, new, r.high + i * r.d, <Span *>r.room).least
                    out[i] = passes(f, truth, old, new)
        return result

    def span(self, old, low, high):
        """Its least and its greatest value in each box."""
        cdef Memory memory = Memory()
        cdef Rows r = self.rows(memory, old, low, high)
        cdef Span span
        cdef int64_t i, at
        result = empty(r.n), empty(r.n)
        cdef double *least = doubles(result[0], r.n, True)
        cdef double *most = doubles(result[1], r.n, True)
        with nogil:
            for i in range(r.n):
                at = i * r.d
                span = span_of(&self.own, r.old + at, r.low + at, r.high + at, <Span *>r.room)
                least[i], most[i] = span.least, span.most
        return result

    def follow(self, old, new):
        """The derived cells' new codes, and where they have no legal one."""
        cdef Memory memory = Memory()
        cdef Rows r = self.derived_rows(memory, old, new, None)
        cdef int64_t i, at
        result = empty(r.n), empty(r.n, FLAG)
        cdef double *codes = doubles(result[0], r.n, True)
        cdef uint8_t *has_none = flags(result[1], r.n, True)
        with nogil:
            for i in range(r.n):
                at = i * r.d
                has_none[i] = not follow(
                    &self.own, r.old + at, r.low + at, <double *>r.room, codes + i
                )
        return result

    def enter_span(self, old, low_codes, high_codes):
        """Give the derived cells of some boxes the ends that the other cells allow."""
        cdef Memory memory = Memory()
        cdef Rows r = self.derived_rows(memory, old, low_codes, high_codes)
        cdef double *low = doubles(low_codes, r.n * r.d, True)
        cdef double *high = doubles(high_codes, r.n * r.d, True)
        cdef int64_t i, at
        with nogil:
            for i in range(r.n):
                at = i * r.d
                enter_span(&self.own, r.old + at, low + at, high + at, <Span *>r.room)

    cdef Rows derived_rows(self, Memory memory, old, low, high) except *:
        if self.own.column.feature < 0:
            raise ValueError("The formula derives no feature.")
        return self.rows(memory, old, low, high)


cdef Costs costs_of(task, given, Memory memory) except *:
    """From a `Task` and its `SeparableCosts`."""
    cdef Costs costs
    cdef int64_t n, d
    n, d = task.codes.shape
    embedding = task.objective.embedding
    costs.n_features, costs.power = d, given.power
    costs.own = memory.hold_doubles(task.codes, n * d)
    costs.scale = memory.hold_doubles(embedding.scale, d)
    costs.is_category = memory.hold_flags(embedding.is_category, d)
    costs.terms = memory.hold_doubles(given.move_costs, 4 * n * d)
    costs.choices = lists_of(task.box.choice_list, d)
    costs.choice_costs = memory.hold_doubles(given.choice_cost, n * costs.choices.start[d])
    return costs


def option_totals(task, given_costs, options, marks_array, is_kind_array):
    """Each option's cost, use of the ball, count of changes, and sum of its features' marks.

    A derived cell counts in the cost alone. A feature that `is_kind` has a mark for each code.
    """
    cdef Memory memory = Memory()
    cdef Costs costs = costs_of(task, given_costs, memory)
    cdef int64_t n = len(options.rows), n_all = len(options.codes), d = costs.n_features
    cdef const int64_t *rows = indices(options.rows, n, len(task.codes))
    cdef const int64_t *n_entries = indices(options.n_entries, n, d + 1)
    cdef const int64_t *features = indices(options.features, n_all, d)
    cdef const double *codes = memory.hold_doubles(options.codes, n_all)
    cdef const uint8_t *is_derived = memory.hold_flags(task.rules.is_derived, d)
    cdef const uint8_t *is_kind = memory.hold_flags(is_kind_array, d)
    cdef const int64_t *marks = integers(marks_array, d, False)
    result = zeros(n), zeros(n), zeros(n, INTEGER), zeros(n, INTEGER)
    cdef double *cost = doubles(result[0], n, True)
    cdef double *ball_use = doubles(result[1], n, True)
    cdef int64_t *n_changes = integers(result[2], n, True)
    cdef int64_t *support = integers(result[3], n, True)
    cdef bint has_ball = task.rules.ball is not None
    cdef int64_t i, j, entry, first = 0
    with nogil:
        for i in range(n):
            for entry in range(first, min(first + n_entries[i], n_all)):
                j = features[entry]
                cost[i] += cost_of(&costs, rows[i], j, codes[entry])
                n_changes[i] += not is_derived[j]
                if is_kind[j] or not is_derived[j]:
                    support[i] += marks[j] * (<int64_t>codes[entry] + 1 if is_kind[j] else 1)
                if has_ball and not is_derived[j]:
                    ball_use[i] += size_of(&costs, delta_of(&costs, rows[i], j, codes[entry]))
            first += n_entries[i]
    return result


def row_costs(task, given_costs, new_codes):
    """What it costs to give each of the task's rows these codes."""
    cdef Memory memory = Memory()
    cdef Costs costs = costs_of(task, given_costs, memory)
    cdef int64_t n = len(task.codes), d = costs.n_features, i, j
    cdef const double *codes = memory.hold_doubles(new_codes, n * d)
    result = zeros(n)
    cdef double *cost = doubles(result, n, True)
    with nogil:
        for i in range(n):
            for j in range(d):
                cost[i] += cost_of(&costs, i, j, codes[i * d + j])
    return result


cdef class MenuBuilder:
    """For the `Blocks` of scfe/_search/exact/blocks.py."""

    cdef Memory memory
    cdef MenuRequest shared

    def __cinit__(self, related, block_of, int64_t n_blocks):
        self.memory = Memory()
        self.memory.owners += [related, block_of]
        cdef int64_t d = len(block_of), j
        cdef Block *blocks = <Block *>self.memory.reserve(len(related) * sizeof(Block))
        self.shared.n_features, self.shared.n_blocks = d, n_blocks
        self.shared.n_related, self.shared.related = len(related), blocks
        self.shared.block_of = integers(block_of, d, False)
        if max(block_of.tolist() + [len(related) - 1]) >= n_blocks:
            raise ValueError("A feature's block is not there.")
        for j, block in enumerate(related):
            blocks[j].n_steps, blocks[j].steps = len(block.steps), self.steps(block.steps)
            blocks[j].n_members = len(block.members)
            blocks[j].members = indices(block.members, len(block.members), d)
            blocks[j].n_derived = len(block.derived)
            blocks[j].derived = self.formulas(block.derived)
            blocks[j].n_always, blocks[j].always = len(block.always), self.formulas(block.always)
            if any(each.column is None for each in block.derived):
                raise ValueError("A formula derives no feature.")

    cdef CFormula formula(self, Formula given) except *:
        if given is None or given.width > self.shared.n_features:
            raise ValueError("A formula reads a feature that is not there.")
        self.memory.owners.append(given)
        self.shared.longest_formula = max(self.shared.longest_formula, given.own.n_steps)
        return given.own

    cdef const CFormula *formulas(self, relations) except NULL:
        cdef CFormula *own = <CFormula *>self.memory.reserve(len(relations) * sizeof(CFormula))
        for at, relation in enumerate(relations):
            own[at] = self.formula(relation.compiled)
        return own

    cdef const BlockStep *steps(self, given) except NULL:
        cdef BlockStep *steps = <BlockStep *>self.memory.reserve(len(given) * sizeof(BlockStep))
        cdef Boundary *own
        for k, (feature, due, boundaries) in enumerate(given):
            if not 0 <= feature < self.shared.n_features:
                raise ValueError("A step's feature is not there.")
            own = <Boundary *>self.memory.reserve(len(boundaries) * sizeof(Boundary))
            for at, (gap, is_straight, reads_derived) in enumerate(boundaries):
                own[at] = Boundary(self.formula(gap.compiled), is_straight, reads_derived)
            steps[k] = BlockStep(feature, len(due), len(boundaries), self.formulas(due), own)
        return steps

    def build(self, task, costs, room, window, size, lists, thresholds, rises, needs_more, gaps):
        """The fields of `Options`, and then `forced` and `is_sampled` of `Menus`."""
        cdef Memory memory = Memory()
        cdef MenuRequest r = self.shared
        cdef int64_t n = len(task.codes), d = r.n_features
        box, rules = task.box, task.rules
        r.n_rows, r.max_changes, r.costs = n, rules.max_changes, costs_of(task, costs, memory)
        r.legal = legal_of(box.grid, box.choice_list)
        r.lists, r.thresholds = lists_of(lists, d), lists_of(thresholds, d)
        if rises is not None:
            r.rises = memory.hold_doubles(rises, n * r.thresholds.start[d])
        r.room, r.gaps = memory.hold_doubles(room, n), memory.hold_doubles(gaps, n)
        r.lower = memory.hold_doubles(box.lower, n * d)
        r.upper = memory.hold_doubles(box.upper, n * d)
        r.low = memory.hold_doubles(window.low, n * d)
        r.high = memory.hold_doubles(window.high, n * d)
        r.centre = memory.hold_doubles(window.centre, n * d)
        r.movable = memory.hold_flags(window.movable, n * d)
        r.forced = memory.hold_flags(box.forced, n * d)
        r.is_whole_box = memory.hold_flags(window.is_whole_box, n)
        r.is_number = memory.hold_flags(task.objective.embedding.is_number, d)
        r.needs_more = memory.hold_flags(needs_more, d)
        r.tolerances = memory.hold_doubles(task.requirement.tolerance * rules.is_perturbable, d)
        r.most_listed, r.per_side, r.listed_size, r.sampled_size = size
        if min(size) < 1 or r.costs.n_features != d or len(box.grid.bits) != d:
            raise ValueError("The kernel's arguments are out of range.")

        cdef MenuResult out
        memset(&out, 0, sizeof(MenuResult))
        cdef Growing *arrays[5]
        arrays[:] = [&out.rows, &out.blocks, &out.n_entries, &out.features, &out.codes]
        forced, is_sampled = zeros((n, r.n_blocks), FLAG), zeros((n, d), FLAG)
        out.forced = flags(forced, n * r.n_blocks, True)
        out.is_sampled = flags(is_sampled, n * d, True)
        cdef int at, succeeded
        for at in range(5):
            arrays[at].item_size = 8
        with nogil:
            succeeded = build_menus(&r, &out)
        try:
            if not succeeded:
                raise MemoryError("No room for the menus.")
            fields = [as_array(arrays[at], INTEGER if at < 4 else DOUBLE) for at in range(5)]
            return fields, forced, is_sampled
        finally:
            for at in range(5):
                free(arrays[at].items)


cdef object as_array(const Growing *given, kind):
    result = empty(given.n * given.item_size, BYTE)
    if given.n:
        memcpy(flags(result, len(result), True), given.items, len(result))
    return result.view(kind)
