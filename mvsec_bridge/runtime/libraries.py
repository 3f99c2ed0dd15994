"""Libraries that pip installs side by side, although they do not work together."""

from collections.abc import Iterator
from contextlib import contextmanager

from mvsec_bridge.model.errors import BridgeError


class LibraryError(BridgeError, ImportError):
    """The installed libraries do not fit each other."""


@contextmanager
def explaining_imports() -> Iterator[None]:
    """From 26 on, pyarrow refuses NumPy 1 when it is imported, but does not tell pip so."""
    try:
        yield
    except ImportError as error:
        if not str(error).startswith("pyarrow requires NumPy"):
            raise
        raise LibraryError(
            f'{error}. Beside ROS 2, run: pip install "pyarrow<26". Elsewhere, upgrade NumPy.'
        ) from None
