"""Linear rules on continuous columns, against quadratic programs on every support."""

import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

import scfe

OPTIONS = {"density": None, "infer": False, "scale": None, "n_threads": 1}
RNG = np.random.default_rng(0)
X = RNG.uniform(0, 10, (600, 6))
MODEL = LogisticRegression().fit(X, (X - 5) @ [2, -1.5, 1, -1, 1.5, -2] + RNG.normal(0, 2, 600) > 4)


def chain(width, gap):
    return scfe.Constraints(rules=[f"x{at} - x{at + 1} <= {gap}" for at in range(width - 1)])


def least_distance(row, gap, cap):
    """A rule binds only if one of its columns moves, which a program for each support can say."""
    best, weights = np.inf, MODEL.coef_[0]
    for size in range(1, cap + 1):
        for support in map(list, itertools.combinations(range(6), size)):
            rules = [at for at in range(5) if {at, at + 1} & set(support)]
            sides = np.vstack([weights, (np.eye(6)[1:] - np.eye(6)[:-1])[rules]])
            slack = sides @ row + [MODEL.intercept_[0], *[gap] * len(rules)]
            fit = minimize(
                lambda move: move @ move,
                np.zeros(size),
                bounds=np.column_stack([X.min(0) - row, X.max(0) - row])[support],
                constraints={
                    "type": "ineq",
                    "fun": lambda m, a=sides[:, support], b=slack: a @ m + b,
                },
            )
            if fit.success and (np.abs(fit.x) > 1e-6).all():
                best = min(best, np.sqrt(fit.fun))
    return best


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*break the rule")
@pytest.mark.parametrize(("gap", "cap"), [(3, 2), (3, 3)])
def test_a_chain_of_rules(gap, cap):
    rows = X[~MODEL.predict(X) & (np.diff(X) >= -gap).all(axis=1)][:10]
    explainer = scfe.Explainer(MODEL, max_changes=cap, constraints=chain(6, gap), **OPTIONS)
    result = explainer.fit(X).explain(rows, True)
    least = np.array([least_distance(row, gap, cap) for row in rows])
    free = scfe.Explainer(MODEL, max_changes=cap, **OPTIONS).fit(X).explain(rows, True)
    assert (least > 1.02 * free.distance).sum() >= 3
    assert (np.diff(result.counterfactuals) >= -gap - 1e-9).all()
    assert np.where(result.valid, result.distance, np.inf) == pytest.approx(least, rel=0.003)
    assert ((result.status == "infeasible") == np.isinf(least)).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_answer_ends_on_a_kink():
    """The network approves the wedge x0 > 6 + 3·|x1 − 5|, whose nearest point is its tip."""
    network = MLPClassifier((3,), max_iter=1).fit(X[:, :2], X[:, 0] > 5)
    network.coefs_ = [np.array([[1.0, 0, 0], [0, 1, -1]]), np.array([[1.0], [-3], [-3]])]
    network.intercepts_ = [np.array([0.0, -5, 5]), np.array([-6.0])]
    rows = np.array([[1.0, 3.5], [2, 7], [3, 4]])
    result = scfe.Explainer(network, max_changes=2, **OPTIONS).fit(X[:, :2]).explain(rows, True)
    assert result.distance == pytest.approx(np.hypot(*(rows - [6, 5]).T), rel=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*break the rule")
def test_the_menus_of_a_long_chain_stay_small(monkeypatch):
    """Trees have no tangent planes, so their chain takes menus."""
    from scfe._search.exact import menu_search

    wide, sizes, choose = RNG.uniform(0, 10, (400, 20)), [], menu_search.choose

    def counting(task, scorer, menus, *rest):
        sizes.append(len(menus.options.rows) / len(task))
        return choose(task, scorer, menus, *rest)

    monkeypatch.setattr(menu_search, "choose", counting)
    tree = DecisionTreeClassifier(max_depth=3).fit(wide, wide[:, 3] - wide[:, 4] + wide[:, 9] > 9)
    explainer = scfe.Explainer(tree, max_changes=3, constraints=chain(20, 2), **OPTIONS).fit(wide)
    assert explainer.explain(wide[~tree.predict(wide)][:4], True).valid.any()
    assert 0 < max(sizes) <= 2 * menu_search.LAST_RESORTS[-1].size.sampled
