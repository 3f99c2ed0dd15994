"""Where the work on each table runs."""

from mvsec_bridge.episodes.format.manifest import Manifest
from mvsec_bridge.episodes.format.tables import TableSpec
from mvsec_bridge.runtime.executors import Executor, Inline, Threads
from mvsec_bridge.runtime.lanes import Workplace

# Larger pictures would take hundreds of megabytes on their way to a helper.
_HELPED_PIXELS = 2**19


class Schedule:
    """Beside helper processes, light work stays on the feeding thread, which then keeps the GIL.

    Without them, as in the recorder, each table has a lane.
    """

    def __init__(self, helpers: Executor | None) -> None:
        self._helpers, self._threads = helpers, Threads()

    def workplace(self, table: TableSpec, manifest: Manifest) -> Workplace:
        is_heavy = table.holds == "snapshots" or (table.holds == "frames" and _is_heavy(manifest))
        if self._helpers and not is_heavy:
            return Workplace(self._helpers, has_lane=False)
        return Workplace(self._threads if table.holds == "frames" else Inline(), has_lane=True)

    def close(self) -> None:
        self._threads.close()


def _is_heavy(manifest: Manifest) -> bool:
    """Threads suit long library calls, and frames with lidar depth share a cache of sweeps."""
    pictures = manifest.plan.rig.streams("image", "depth", "seg")
    records = (manifest.streams.get(stream.name) for stream in pictures)
    pixels = max((record.width * record.height for record in records if record), default=0)
    return manifest.plan.projects_sweeps or pixels > _HELPED_PIXELS
