"""launcher.py FIGURES COMMAND...: write a command's wall and CPU seconds, and its peak KiB.

A child's peak memory starts from its parent's, so this small process stands between the two.
"""

import os
import sys
import threading
import time
from contextlib import suppress


def watch(root: int, before: set[str], peaks_kib: dict[int, int]) -> None:
    """Note the peak of each process that descends from ``root``. The kernel adds up none."""
    while True:
        time.sleep(0.05)
        for name in set(os.listdir("/proc")) - before:
            with suppress(OSError, KeyError, ValueError), open(f"/proc/{name}/status") as file:
                status = dict(line.split(":", 1) for line in file)
                if int(status["PPid"]) in (root, *peaks_kib):
                    # At first sight it may be just forked, and show its parent's memory.
                    is_known = int(name) in peaks_kib
                    peaks_kib[int(name)] = int(status["VmHWM"].split()[0]) if is_known else 0


def main(figures: str, *command: str) -> int:
    before = set(os.listdir("/proc"))
    peaks_kib: dict[int, int] = {}
    start_s = time.perf_counter()
    root = os.posix_spawnp(command[0], command, os.environ)
    threading.Thread(target=watch, args=(root, before, peaks_kib), daemon=True).start()
    _, status, usage = os.wait4(root, 0)
    wall_s, cpu_s = time.perf_counter() - start_s, usage.ru_utime + usage.ru_stime
    with open(figures, "w") as file:
        print(wall_s, cpu_s, usage.ru_maxrss + sum(list(peaks_kib.values())), file=file)
    return os.waitstatus_to_exitcode(status)


sys.exit(main(*sys.argv[1:]))
