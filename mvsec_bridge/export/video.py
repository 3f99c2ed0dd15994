"""An episode as MP4: H.264 in 4:2:0 with its index first, which players and browsers all take."""

from fractions import Fraction
from pathlib import Path

from mvsec_bridge.dataset.drawing.overview import Overview
from mvsec_bridge.dataset.episode import Episode
from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.export.frames import Progress
from mvsec_bridge.model.errors import DatasetError, MissingExtraError

try:
    import av
except ImportError as error:
    raise MissingExtraError("Exporting to MP4", "video") from error

_TICKS_A_SECOND = 90_000
_SAMPLES = 12
# Colour is stored at half the resolution, so an event keeps its own only if it is enlarged.
_LEAST_HEIGHT = 480
# FFmpeg converts RGB by BT.601, and players take large pictures for BT.709 unless told.
H264_OPTIONS = {"preset": "veryfast", "crf": "23", "bf": "0", "colorspace": "smpte170m"}


def write_mp4(stored: StoredEpisode, path: Path, progress: Progress) -> None:
    """Each row is one picture, which is shown at the row's own time."""
    episode = Episode(stored, {})
    overview = Overview(list(episode[:: -(-len(episode) // _SAMPLES)]), _LEAST_HEIGHT)
    first_ns, last_ns = episode[0].stamp_ns, episode[-1].stamp_ns
    rate_hz = round(1e9 * (len(episode) - 1) / max(last_ns - first_ns, 1))
    path.parent.mkdir(exist_ok=True)
    try:
        with av.open(str(path), "w", "mp4", options={"movflags": "faststart"}) as file:
            stream = file.add_stream("h264", min(max(rate_hz, 1), 1000), options=H264_OPTIONS)
            stream.height, stream.width = overview.draw(episode[0]).shape[:2]
            stream.pix_fmt = "yuv420p"
            stream.codec_context.time_base = time_base = Fraction(1, _TICKS_A_SECOND)
            tick = -1
            for frame in episode:
                picture = av.VideoFrame.from_ndarray(overview.draw(frame), "rgb24")
                # Rows may share a stamp, and pictures may not.
                tick = max(tick + 1, (frame.stamp_ns - first_ns) * _TICKS_A_SECOND // 10**9)
                picture.pts, picture.time_base = tick, time_base
                file.mux(stream.encode(picture))
                progress((frame.frame_idx + 1) / len(episode))
            file.mux(stream.encode(None))
    except av.FFmpegError as error:
        raise DatasetError(
            f"Cannot write {path.name}: {error.strerror}. Check the free space."
        ) from error
