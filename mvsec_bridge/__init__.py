"""Stereo event cameras, live or from files, to rectified depth and Parquet episodes."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mvsec_bridge.conversion.convert import convert
    from mvsec_bridge.dataset import open_dataset
    from mvsec_bridge.model.errors import BridgeError
    from mvsec_bridge.sync.association import associate

__all__ = ["BridgeError", "associate", "convert", "open_dataset"]

# Imported on first use, so that --help and launch files load no array library.
_MODULES = {
    "BridgeError": "model.errors",
    "associate": "sync.association",
    "convert": "conversion.convert",
    "open_dataset": "dataset",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
