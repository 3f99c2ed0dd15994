"""Where the work on each table runs."""

from mvsec_bridge.episodes.format.manifest import Manifest
from mvsec_bridge.episodes.format.tables import TableSpec
from mvsec_bridge.runtime.executors import Executor, Inline, Threads
from mvsec_bridge.runtime.lanes import Workplace

# Larger pictures would take hundreds of megabytes on their way to a helper.
_HELPED_PIXELS = 2**19
_HELPED_SWEEP_BYTES = 22 * 2**20
_SHORTEST_SWEEP_NS = 50_000_000


class Schedule:
    """Beside helper processes, light work stays on the feeding thread, which then keeps the GIL.

    Without them, as in the recorder, each table has a lane.
    """

    def __init__(self, helpers: Executor | None) -> None:
        self._helpers, self._threads = helpers, Threads()

    def workplace(self, table: TableSpec, manifest: Manifest, sweep_bytes: int) -> Workplace:
        """``sweep_bytes`` is the size of the largest sweep so far."""
        is_heavy = table.holds == "snapshots" or (
            table.holds == "frames" and _is_heavy(manifest, sweep_bytes)
        )
        if self._helpers and not is_heavy:
            return Workplace(self._helpers, has_lane=False)
        return Workplace(self._threads if table.holds == "frames" else Inline(), has_lane=True)

    def close(self) -> None:
        self._threads.close()


def _is_heavy(manifest: Manifest, sweep_bytes: int) -> bool:
    """Threads suit long library calls, and need no copy of a frame's pictures and sweeps."""
    plan = manifest.plan
    pictures = plan.rig.streams("image", "depth", "seg")
    sizes = [manifest.streams.get(stream.name) for stream in pictures]
    pixels = max((size.width * size.height for size in sizes if size), default=0)
    if plan.projects_sweeps:
        camera, lidar = plan.rig.camera("left"), manifest.streams.get("lidar")
        pixels = max(pixels, camera.width * camera.height if camera else 0)
        if not (lidar and lidar.first_ns is not None and lidar.last_ns is not None):
            return True
        period_ns = (lidar.last_ns - lidar.first_ns) / max(lidar.received - 1, 1)
        sweeps = 1 + 2 * (plan.lidar_window_ns or 0) / max(period_ns, _SHORTEST_SWEEP_NS)
        if sweeps * sweep_bytes > _HELPED_SWEEP_BYTES:
            return True
    return pixels > _HELPED_PIXELS
