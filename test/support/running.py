"""Run the command line as users do."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "mvsec_bridge"]


def cli(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options
    )


def error_line(result):
    """Return the one line that an expected failure ends with."""
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    (line,) = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    return line
