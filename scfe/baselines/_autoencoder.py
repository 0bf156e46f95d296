"""CEM's autoencoder term, −‖x − AE(x)‖² in scaled units, in the place of a density."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from scfe._densities.custom import PythonDensity
from scfe._features.space import FeatureSpace
from scfe._libraries import is_instance
from scfe._models.eval_mode import evaluating
from scfe._models.libraries.pytorch import ModuleCall
from scfe._tables.table import Table
from scfe._typing import Floats


class Reconstruction(PythonDensity):
    def __init__(self, autoencoder: Any, space: FeatureSpace, train: Table) -> None:
        embedding = space.embedding
        if not callable(autoencoder):
            raise TypeError(
                f"autoencoder must be a PyTorch module, a function or None, not {autoencoder!r}."
            )
        if not embedding.is_number.all() or embedding.width != train.n_columns:
            raise ValueError(
                "An autoencoder needs every column to be a number that the model uses. "
                "Encode the table first, or leave the autoencoder out."
            )
        self._autoencoder, self._shape = autoencoder, train.row_shape
        self._centre, self._scale = embedding.centre, embedding.scale
        self.curvature = np.full(embedding.width, 2.0)
        self._evaluate(np.zeros((2, embedding.width)))  # so that a mistake shows at once

    def _evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        rows = points * self._scale + self._centre
        if is_instance(self._autoencoder, "torch.nn", "Module"):
            gaps, pulled_back = self._by_autograd(rows, sys.modules["torch"])
        else:
            output = self._autoencoder(rows.reshape(-1, *self._shape).copy())
            gaps, pulled_back = self._gaps(rows, output), np.zeros(rows.shape)
        if not (np.isfinite(gaps).all() and np.isfinite(pulled_back).all()):
            raise ValueError("The autoencoder gave NaN or infinity. Check it on the training rows.")
        return -(gaps**2).sum(axis=1), 2 * (pulled_back * self._scale - gaps)

    def _by_autograd(self, rows: Floats, torch: Any) -> tuple[Floats, Floats]:
        """The scaled gaps, and the gradient of their product with the scaled output."""
        gaps, pulled_back, done = np.empty(rows.shape), np.empty(rows.shape), 0
        call = ModuleCall(self._autoencoder)
        call.shape = self._shape
        with evaluating(self._autoencoder), torch.inference_mode(False), torch.enable_grad():
            for cells, _ in call.batches(rows):
                batch = call.tensor(cells).reshape(-1, *self._shape)
                output = self._autoencoder(batch.requires_grad_().clone())
                if not isinstance(output, torch.Tensor):
                    raise TypeError("The autoencoder must return one tensor: the rebuilt rows.")
                part = slice(done, done + len(batch))
                done = part.stop
                gaps[part] = self._gaps(rows[part], output.detach().cpu().double())
                weights = torch.from_numpy(gaps[part] / self._scale).to(output)
                (gradient,) = torch.autograd.grad(output, batch, weights.reshape(output.shape))
                pulled_back[part] = gradient.cpu().double().reshape(len(batch), -1).numpy()
        return gaps, pulled_back

    def _gaps(self, rows: Floats, output: Any) -> Floats:
        rebuilt = np.asarray(output).astype(np.float64)
        if rebuilt.shape[:1] != rows.shape[:1] or rebuilt.size != rows.size:
            raise ValueError(
                f"The autoencoder must return its input's shape, {(len(rows), *self._shape)}, "
                f"not {rebuilt.shape}."
            )
        return np.asarray((rows - rebuilt.reshape(rows.shape)) / self._scale)
