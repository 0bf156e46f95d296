"""A fold's curves as further inputs of a network's first layer."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from scfe._features.embedding import Embedding
from scfe._models.curves import TOLERANCE, Curve
from scfe._typing import Floats

# How much further past the boundary a row aims on inexact tables, as a share of the margin's
# spread. It covers the errors of several tables, so that the model seldom refuses an answer.
TABLE_CLEARANCE = 5 * TOLERANCE


class CurveInputs(NamedTuple):
    """`curve`'s values, and the first layer's weights on them."""

    curve: Curve
    weights: Floats

    @classmethod
    def of(cls, curve: Curve, first_weights: Floats) -> CurveInputs:
        """A curve of more inputs than the layer has outputs is multiplied into the layer."""
        weights = first_weights[curve.inputs]
        if len(weights) <= weights.shape[1]:
            return cls(curve, weights)
        return cls(replace(curve, values=curve.values @ weights), np.eye(weights.shape[1]))

    def packed(self, embedding: Embedding, dtype: DTypeLike) -> tuple[int, Floats, Floats]:
        """The fields of kernels.h's `CurveSpec`."""
        curve, at = self.curve, self.curve.feature
        knots = (curve.knots - embedding.centre[at]) / embedding.scale[at]
        slopes = curve.slopes_at(curve.knots[:-1]) * embedding.scale[at]
        pieces = np.hstack([curve.values[:-1], slopes]).clip(-1e30, 1e30)
        return int(embedding.coordinate[at]), knots.astype(dtype), pieces.astype(dtype, order="C")
