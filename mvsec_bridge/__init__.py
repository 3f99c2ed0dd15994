"""Stereo event cameras, live or from files, to rectified depth and Parquet episodes."""

import importlib
from typing import TYPE_CHECKING, Any

from mvsec_bridge.runtime.libraries import explaining_imports

if TYPE_CHECKING:
    from mvsec_bridge.conversion.convert import convert
    from mvsec_bridge.dataset import open_dataset
    from mvsec_bridge.model.errors import BridgeError
    from mvsec_bridge.sources.folders.associate import associate

__all__ = ["BridgeError", "associate", "convert", "open_dataset"]

# Imported on first use, so that --help and launch files load no array library.
_MODULES = {
    "BridgeError": "model.errors",
    "associate": "sources.folders.associate",
    "convert": "conversion.convert",
    "open_dataset": "dataset",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with explaining_imports():
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
