"""One module for each command, in a folder by subject.

Each defines ``command`` and imports its work lazily.
"""

from pathlib import Path


def command_modules() -> dict[str, str]:
    """Return the name of each command's module, without importing any."""
    paths = sorted(Path(__file__).parent.glob("*/[a-z]*.py"), key=lambda path: path.name)
    return {p.stem.replace("_", "-"): f"{__name__}.{p.parent.name}.{p.stem}" for p in paths}
