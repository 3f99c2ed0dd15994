"""Signed errors, counted in bins around zero."""

from dataclasses import dataclass

import numpy as np

from mvsec_bridge.model.samples import Array

_BINS = 41


@dataclass(frozen=True)
class Histogram:
    """Equal bins from ``-limit`` to ``limit``. The outermost also hold what lies beyond."""

    limit: float
    counts: Array

    @property
    def edges(self) -> Array:
        return np.linspace(-self.limit, self.limit, _BINS + 1)


def histogram(values: Array, limit: float) -> Histogram:
    return Histogram(limit, np.histogram(values.clip(-limit, limit), _BINS, (-limit, limit))[0])
