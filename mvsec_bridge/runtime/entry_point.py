"""What the command line and the nodes' executables do around their work."""

import logging
import sys
from collections.abc import Callable, Sequence

from mvsec_bridge.model.errors import BridgeError
from mvsec_bridge.model.names import printable
from mvsec_bridge.runtime.libraries import explaining_imports
from mvsec_bridge.runtime.process_tuning import tune_process


class _Printable(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(record.message)


def run_executable(run: Callable[[Sequence[str]], object]) -> None:
    """Call ``run`` with the arguments. An expected failure becomes one line and exit status 1."""
    tune_process()
    log = logging.getLogger("mvsec_bridge")
    handler = logging.StreamHandler()
    handler.setFormatter(_Printable())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with explaining_imports():
            run(sys.argv[1:])
    except BridgeError as error:
        sys.exit(printable("error: " + " ".join(str(error).splitlines())))
    except OSError as error:
        sys.exit(printable(f"error: {error}. Check the path, its permissions and the free space."))
    except MemoryError:
        sys.exit("error: Out of memory. Allow each job 1 GB, and run the command again.")
