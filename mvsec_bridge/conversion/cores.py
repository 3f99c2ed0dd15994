"""How many helper processes a conversion gets."""

import os
import resource
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from mvsec_bridge.runtime.helpers import Helpers

# Each takes some 120 MB.
_MAX_HELPERS = 7
# Under a tighter limit, the helpers' shared memory might leave too little for the job.
_LEAST_ADDRESS_BYTES = 4 * 2**30


@contextmanager
def helpers_for(jobs: int | None) -> Iterator[Helpers | None]:
    """Use one job's share of the cores. On a cluster, where ``jobs`` is None, that is one core.

    Helpers need Linux. Elsewhere this yields None, and threads do their work.
    """
    if not hasattr(os, "memfd_create"):
        yield None
        return
    count = 0
    if jobs and _can_start_helpers():
        count = min(max(len(os.sched_getaffinity(0)) // jobs - 1, 0), _MAX_HELPERS)
    with closing(Helpers(count, "mvsec_bridge.pipeline.frame_job")) as helpers:
        yield helpers


def _can_start_helpers() -> bool:
    """An embedded or frozen Python has no interpreter to start."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    has_room = limit == resource.RLIM_INFINITY or limit >= _LEAST_ADDRESS_BYTES
    return has_room and bool(sys.executable) and not getattr(sys, "frozen", False)
