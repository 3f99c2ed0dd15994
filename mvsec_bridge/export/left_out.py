"""Names what an episode holds and its export does not."""

import logging

from mvsec_bridge.episodes.format.manifest import Manifest
from mvsec_bridge.export.formats import Format
from mvsec_bridge.model.streams import STREAMS

log = logging.getLogger(__name__)


def name_left_out(manifest: Manifest, format: Format) -> None:
    if format.holds is None:
        return
    plan, parts = manifest.plan, []
    for name, record in manifest.streams.items():
        stream = STREAMS.get(name)
        if stream is None or stream.derived or not record.written:
            continue
        if not format.holds(stream, plan):
            # Without keep_raw, a sweep is stored only as the rows' depth.
            if manifest.has_table_for(name) or stream.kind != "lidar":
                parts.append(f"{name} ({record.written:,})")
        elif stream.kind in format.from_rows and (
            record.written > manifest.num_frames - record.unmatched
        ):
            parts.append(f"{name} where it is in no row")
    parts += [name for name in manifest.latched if STREAMS[name].kind == "tf"]
    parts += [f"{topic} ({count:,})" for topic, count in manifest.other_topics.items()]
    if parts:
        log.warning(
            "Episode %d: this layout leaves out %s. --to bag and --to ros2 have room for %s.",
            *(manifest.episode_id, ", ".join(parts)),
            "all but flow" if manifest.rows("flow") else "them",
        )
    records = manifest.streams.items()
    if counts := [f"{record.outliers} of {name}" for name, record in records if record.outliers]:
        log.warning(
            "Episode %d has outliers: %s. They are left out.",
            *(manifest.episode_id, ", ".join(counts)),
        )
