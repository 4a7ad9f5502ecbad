"""Canonical correlation analysis: the linear maps under which two sets of features agree best."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from soundsight.evaluation.arrays import Floats, unit

COMPONENTS = 128
_RIDGE = 0.1  # of a feature's mean variance


@dataclass(frozen=True)
class Projection:
    mean: Floats
    matrix: Floats  # (features, components)

    def __call__(self, features: Floats) -> Floats:
        return unit((features - self.mean) @ self.matrix).astype(np.float32)


def fit_cca(first: Floats, second: Floats, components: int = COMPONENTS) -> tuple[Projection, Projection]:
    """From (pairs, features) of each side: whiten both, and take the singular vectors of their covariance."""
    means = first.mean(0), second.mean(0)
    x, y = first - means[0], second - means[1]
    roots = _root(x), _root(y)
    whitened = solve_triangular(roots[0], solve_triangular(roots[1], y.T @ x, lower=True).T, lower=True)
    left, _, right = np.linalg.svd(whitened, full_matrices=False)
    kept = min(components, len(x) - 1)  # any more would be noise
    one, other = (
        Projection(mean, solve_triangular(root.T, directions[:, :kept]))
        for mean, root, directions in zip(means, roots, (left, right.T), strict=True)
    )
    return one, other


def _root(centred: Floats) -> Floats:
    scatter = (centred.T @ centred).astype(float)
    scatter[np.diag_indices_from(scatter)] += _RIDGE * scatter.diagonal().mean() + 1e-9
    return cholesky(scatter, lower=True)
