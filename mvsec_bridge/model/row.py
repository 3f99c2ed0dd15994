"""What one frame holds, once its samples are in the cameras that the rows describe."""

from dataclasses import dataclass

from mvsec_bridge.model.samples import Array, Image


@dataclass(slots=True)
class Row:
    """Each picture has its own stamp. A camera or side without one is absent from its mapping."""

    stamp_ns: int
    source_idx: int
    images: dict[str, Image]
    """By camera: uint8, grey or RGB."""
    depths: dict[str, Image]
    """By side: float32 metres."""
    seg: Image | None
    pose: Array | None
    """The 4×4 from the left camera to the world."""
    intrinsics: Array
    camera_model: str | None
    distortion: Array
