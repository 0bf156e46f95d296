import numpy as np
import pytest
from support.columns import drafted

N = 3000
AMOUNTS = {
    "count": lambda rng: rng.poisson(2, N),
    "age": lambda rng: rng.integers(18, 90, N),
    "percent": lambda rng: rng.uniform(0, 100, N),
}
INNOCENT = {
    "mostly zeros": lambda rng: rng.integers(0, 5000, N) * (rng.random(N) < 0.02),
    "signed": lambda rng: rng.normal(0, 50, N).round(),
    "short signed tail": lambda rng: rng.normal(12, 4, N).round(),
    "count less one": lambda rng: rng.poisson(4, N) - 1,
    "sign": lambda rng: rng.choice([-1, 0, 1], N),
    "scale": lambda rng: rng.integers(-3, 4, N),
    "wide signed": lambda rng: rng.integers(-2, 200, N),
    "tens": lambda rng: rng.integers(-3, 9, N) * 10,
    "top-coded age": lambda rng: np.minimum(rng.normal(60, 20, N).round().clip(18), 99),
    "top-coded tail": lambda rng: np.minimum(rng.lognormal(4, 1, N).round(), 999),
    "prices": lambda rng: rng.choice([49, 99, 199, 499, 999], N),
    "empty": lambda rng: np.full(N, np.nan),
}


def suggested(X, **options):
    return {int(at): codes for at, codes in drafted(X, **options).get("sentinels", {}).items()}


def found_in(column):
    return suggested(np.asarray(column, float)[:, None]).get(0, [])


@pytest.mark.parametrize("kind", AMOUNTS)
@pytest.mark.parametrize("values", [[-9, -8, -7], [999], [9998, 9999], [-999], [-9, 99999]])
def test_codes_are_found(kind, values):
    rng = np.random.default_rng(0)
    column = AMOUNTS[kind](rng).astype(float)
    column[:150], column[150:200] = rng.choice(values, 150), np.nan
    assert found_in(column) == values


@pytest.mark.parametrize("low", [0, 18])
def test_minus_one_is_found_where_it_stands_out(low):
    column = np.random.default_rng(0).integers(low, 60, N)
    column[:400] = -1
    assert found_in(column) == [-1]


@pytest.mark.parametrize("kind", INNOCENT)
def test_amounts_are_no_codes(kind):
    for seed in range(10):
        assert found_in(INNOCENT[kind](np.random.default_rng(seed))) == []


def test_features_go_by_position_in_a_large_table():
    codes = np.random.default_rng(0).integers(0, 50, (40_000, 3)).astype(float)
    codes[1::8, [0, 2]] = 999
    assert suggested(codes, categorical=[0]) == {2: [999]}


def test_an_images_background_is_no_code():
    rng = np.random.default_rng(0)
    pixels = np.where(rng.random((N, 40)) < 0.3, rng.uniform(-1, 1, (N, 40)), -1)
    pixels[:, :3] = -1
    pixels[:9, :3] = rng.uniform(0.5, 1, (9, 3))  # near the edge, only a few strong strokes
    assert suggested(pixels) == {}
    assert suggested(pixels[:, :3]) == {0: [-1], 1: [-1], 2: [-1]}


def test_a_code_that_is_rare_in_one_column_is_known_from_the_others():
    codes = np.random.default_rng(0).integers(0, 50, (N, 2)).astype(float)
    codes[:200, 0], codes[0, 1] = -7, -7
    assert suggested(codes) == {0: [-7], 1: [-7]}


def test_the_users_codes_replace_those_that_were_found():
    codes = np.random.default_rng(0).integers(0, 50, (N, 2)).astype(float)
    codes[:200] = -9
    assert suggested(codes, sentinels={0: []}) == {1: [-9]}
    assert suggested(codes, sentinels=[]) == suggested(codes, infer=False) == {}
