"""Settings for a process that is ours alone. The Python interface leaves its caller as it is."""

import atexit
import ctypes
import gc
import os

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_process() -> None:
    """Call this before NumPy is imported, and before OpenCV is used."""
    # Our own threads fill the cores, and the libraries' workers would spin beside them.
    for name in ("OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ.setdefault(name, "1")
    # Messages make many tuples and hardly a cycle, and the last collection frees nothing of use.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    # By default glibc gives each freed image back to the kernel, and faults the next one in.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
        mallopt(_M_ARENA_MAX, 1)
