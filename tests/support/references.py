"""Slow, obvious versions of the kernels, in float64."""

from itertools import combinations

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logsumexp

POWERS = [0, 1 / 2, 2 / 3, 1]


def raised(x, p):
    return np.where(x == 0, 0.0, np.abs(np.asarray(x, float)) ** p)


def prox_cost(x, z, weight, p):
    return (np.asarray(x, float) - z) ** 2 / 2 + weight * raised(x, p)


def local_minimiser(z, weight, p):
    """For z > 0, by Newton's method from z, in the widest floats."""
    x = z = np.asarray(z, np.longdouble)
    for _ in range(30):
        slope = (np.sqrt(x) / 2 if p == 1 / 2 else 2 * np.cbrt(x) ** 2 / 3) * weight / x
        x = x - (x - z + slope) / (1 + (p - 1) * slope / x)
    return x.astype(float)


def least_prox_cost(z, weight, p, lower, upper):
    """Elementwise, on a grid from the box's point nearest 0 to the one nearest z, refined."""
    z, lower, upper = (np.asarray(a, float)[..., None] for a in (z, lower, upper))
    inner, outer = np.clip(0, lower, upper), np.clip(z, lower, upper)
    shares, least = np.linspace(0, 1, 201), prox_cost(inner, z, weight, p)[..., 0]
    for width in (1e-2, 1e-4, 1e-6, 0):
        costs = prox_cost(inner + shares * (outer - inner), z, weight, p)
        least = np.minimum(least, costs.min(axis=-1))
        shares = np.broadcast_to(shares, costs.shape)
        at = np.where(shares == 0, np.inf, costs).argmin(axis=-1, keepdims=True)
        shares = np.clip(np.take_along_axis(shares, at, -1) + np.linspace(-width, width, 201), 0, 1)
    return least


def least_top_m_cost(z, m, weight, p, lower, upper):
    """For each row, over every support of m features."""
    moving = least_prox_cost(z, weight, p, lower, upper)
    staying = np.where((lower <= 0) & (upper >= 0), np.asarray(z, float) ** 2 / 2, np.inf)
    features = np.arange(z.shape[1])
    supports = (np.isin(features, chosen) for chosen in combinations(features, m))
    return np.min([np.where(s, moving, staying).sum(axis=1) for s in supports], axis=0)


def l1_projection(z, radius, lower, upper):
    """Of one row, by root finding on the multiplier."""
    z = np.asarray(z, float)

    def shrunk(t):
        return np.clip(np.sign(z) * np.maximum(np.abs(z) - t, 0), lower, upper)

    def excess(t):
        return np.abs(shrunk(t)).sum() - radius

    return shrunk(0 if excess(0) <= 0 else brentq(excess, 0, np.abs(z).max(), xtol=1e-15))


def log_kde(X, rows, bandwidth, leave_out=False):
    squares = ((np.asarray(X, float)[:, None] - rows) ** 2).sum(axis=2)
    if leave_out:
        np.fill_diagonal(squares, np.inf)
    constant = np.log(len(rows) - leave_out) + rows.shape[1] / 2 * np.log(2 * np.pi * bandwidth**2)
    return logsumexp(-squares / (2 * bandwidth**2), axis=1) - constant


def gravity_centres(factuals, rows, k):
    def distances(X):
        return np.linalg.norm(X[:, None] - rows, axis=2)

    local_density = k / np.sort(distances(rows))[:, 1 : k + 1].sum(axis=1)
    neighbours = np.argsort(distances(factuals))[:, :k]
    return np.array([np.average(rows[near], 0, local_density[near]) for near in neighbours])


def network_margin(X, layers, soft, offsets=0):
    for at, (weights, biases, activation, leak) in enumerate(layers):
        if activation == "gaussian":
            X = np.exp(-((X[:, :, None] - weights / 2) ** 2).sum(axis=1))
            continue
        X = X @ weights + biases + (offsets if at == 0 else 0)
        if activation == "power":
            X = X**leak
            continue
        rectified = np.where(X > 0, X, leak * X)
        X = {"identity": X, "relu": rectified, "tanh": np.tanh(X), "logistic": expit(X)}[activation]
    return -logsumexp(X, axis=1) if soft else -X.max(axis=1)


def finite_differences(function, X, step=1e-6):
    X, steps = np.asarray(X, float), step * np.eye(X.shape[1])
    return np.column_stack([(function(X + h) - function(X - h)) / (2 * step) for h in steps])
