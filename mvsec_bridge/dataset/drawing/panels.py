"""Labelled pictures of one size, as H×W×3 uint8 in RGB order."""

import cv2
import numpy as np

from mvsec_bridge.model.samples import Array

_BLANK = 40
_LABEL_HEIGHT = 22
_MAX_WIDTH = 960


def blank(shape: tuple[int, int]) -> Array:
    return np.full((*shape, 3), _BLANK, np.uint8)


def panel_shape(shape: tuple[int, int], least_height: int) -> tuple[int, int]:
    """Enlarge by a whole factor, so that pixels stay square. H.264 needs even sides."""
    height, width = shape
    scale = min(-(-least_height // height), _MAX_WIDTH // width or _MAX_WIDTH / width)
    return max(round(height * scale / 2), 1) * 2, max(round(width * scale / 2), 1) * 2


def panel(picture: Array | None, label: str, shape: tuple[int, int]) -> Array:
    """Fit a picture into ``shape``, with a label above it."""
    canvas = blank((_LABEL_HEIGHT + shape[0], shape[1]))
    if picture is not None:
        height, width = picture.shape[:2]
        scale = min(shape[0] / height, shape[1] / width)
        height, width = max(round(height * scale), 1), max(round(width * scale), 1)
        method = cv2.INTER_NEAREST if scale >= 1 else cv2.INTER_AREA
        fitted = cv2.resize(picture, (width, height), interpolation=method)
        canvas[_LABEL_HEIGHT : _LABEL_HEIGHT + height, :width] = fitted
    canvas[:_LABEL_HEIGHT] = 0
    cv2.putText(canvas, label, (4, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,) * 3, 1, cv2.LINE_AA)
    return canvas


def grid(panels: list[Array], columns: int) -> Array:
    filled = panels + [blank(panels[0].shape[:2])] * (-len(panels) % columns)
    rows = [filled[start : start + columns] for start in range(0, len(filled), columns)]
    return cv2.vconcat(list(map(cv2.hconcat, rows)))
