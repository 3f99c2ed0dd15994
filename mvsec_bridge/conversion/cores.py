"""How many helper processes a conversion gets."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

from mvsec_bridge.runtime.helpers import Helpers, can_start_helpers

# Each takes some 120 MB.
_MAX_HELPERS = 7


@contextmanager
def helpers_for(jobs: int | None) -> Iterator[Helpers | None]:
    """Use one job's share of the cores. On a cluster, where ``jobs`` is None, that is one core.

    Helpers need Linux. Elsewhere this yields None, and threads do their work.
    """
    if not hasattr(os, "memfd_create"):
        yield None
        return
    count = 0
    if jobs and can_start_helpers():
        count = min(max(len(os.sched_getaffinity(0)) // jobs - 1, 0), _MAX_HELPERS)
    with closing(Helpers(count, "mvsec_bridge.pipeline.frame_job")) as helpers:
        yield helpers
