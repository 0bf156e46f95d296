from scfe._typing import Bools, Floats, Ints

def count_changes(old_codes: Floats, new_codes: Floats, is_left_out: Bools) -> Ints: ...
def changes(old_codes: Floats, new_codes: Floats) -> tuple[Ints, Ints, Floats]: ...
def ranked_changes(
    old_codes: Floats, new_codes: Floats, is_left_out: Bools
) -> tuple[Ints, Ints, Ints]: ...
def at_changes(
    old_codes: Floats, new_codes: Floats, is_left_out: Bools, by_place: Floats
) -> Floats: ...
def deltas(
    old_codes: Floats,
    new_codes: Floats,
    scales: Floats,
    categories: Bools,
    medians: Floats,
    shape: tuple[int, ...],
) -> Floats: ...
def squared_distances(
    old_codes: Floats,
    new_codes: Floats,
    scales: Floats,
    categories: Bools,
    medians: Floats,
    costs_array: Floats,
) -> Floats: ...
def points(
    codes: Floats,
    centre_array: Floats,
    scale_array: Floats,
    coordinates: Ints,
    first_slots: Ints,
    width: int,
    slot: float,
) -> Floats: ...
def bins(
    features_array: Ints | int,
    codes: Floats,
    start_array: Ints,
    low_array: Floats,
    high_array: Floats,
) -> Ints: ...
