"""DSEC's published flow: 16-bit PNGs, and a list of the interval that each covers."""

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.samples import Array, Flow, Image, Timed
from mvsec_bridge.sources.changed import Changed
from mvsec_bridge.sources.datasets.pictures import Pictures, numbered_files, read_times_ns
from mvsec_bridge.sources.datasets.tree import Tree
from mvsec_bridge.wire.faults import EncodingError

FLOW_FOLDERS = {"flow_forward": "flow/forward", "flow_backward": "flow/backward"}


def open_flow(stream: str, tree: Tree) -> Changed | None:
    folder = FLOW_FOLDERS[stream]
    if not (names := tree.names(folder, (".png",))):
        return None
    times = f"{folder}_timestamps.txt"
    rows = read_times_ns(tree.take(times), "from to") if times in tree else []
    # The folder tells the direction, in whichever order the columns stand.
    rows = [sorted(row, reverse=stream == "flow_backward") for row in rows]
    # The files' numbers have gaps, so they cannot tell which one is missing.
    if len(rows) != len(names):
        raise InputError(
            f"{tree.take(names[0]).label} is one of {len(names)} flow maps, but {times} gives "
            f"{len(rows)} intervals. Download both, or leave them out with --topics {stream}=none."
        )
    files = numbered_files(tree, folder, len(rows), times)
    pictures = Pictures(stream, folder, [start_ns for start_ns, _ in rows], files, _checked)

    def as_flow(image: Timed) -> Flow:
        assert isinstance(image, Image)
        start_ns, end_ns = rows[image.index]
        return Flow(start_ns, image.pixels, index=image.index, duration_ns=end_ns - start_ns)

    return Changed(pictures.info, pictures, as_flow)


def _checked(pixels: Array) -> Array:
    if pixels.shape[2:] != (3,) or pixels.dtype.name != "uint16":
        raise EncodingError(f"it is {pixels.dtype} {pixels.shape}. Save flow as a 16-bit RGB PNG.")
    return pixels
