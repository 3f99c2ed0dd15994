"""What must agree between the pictures of a camera: their size, and their scale of brightness."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np

from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.samples import Image
from mvsec_bridge.model.settings import IMAGE_BITS
from mvsec_bridge.model.streams import PAIRS, STREAMS, stream_of
from mvsec_bridge.sync.match import Match

log = logging.getLogger(__name__)

PicturesAcross = Callable[[Collection[str]], Iterable[Image]]
"""Gives some pictures of these streams from all over a file."""

_ODD_PICTURES_TO_REFUSE = 10
# libcaer puts a DAVIS's 10 bits at the top of 16.
_DAVIS_SPARE_BITS = 0b111111
_PAIR_OF = {
    stream_of("image", camera): tuple(stream_of("image", role) for role in pair)
    for pair in PAIRS
    for camera in pair
}


class PictureSizes:
    """A camera's size is its calibration's, or else the commonest by the time of its first row."""

    def __init__(self, plan: Plan, across: PicturesAcross | None) -> None:
        self._across = across
        cameras = plan.rig.calibration.cameras if plan.rig.calibration else {}
        self._usual: dict[str, tuple[int, ...]] = {
            name: (camera.height, camera.width) for name, camera in cameras.items()
        }
        self._calibrated = cameras.keys()
        self._seen: dict[str, Counter[tuple[int, ...]]] = defaultdict(Counter)
        self._counted: Counter[str] = Counter()

    def add(self, stream: str, image: Image) -> bool:
        """Return False if the picture is already known to have another size."""
        shape = image.pixels.shape[:2]
        self._seen[stream][shape] += 1
        return self._usual.get(STREAMS[stream].sensor, shape) == shape

    def remove_odd(self, match: Match) -> None:
        for stream, sample in list(match.partners.items()):
            if isinstance(sample, Image) and sample.pixels.shape[:2] != self._shape(stream):
                del match.partners[stream]
        match.shape = self._usual.get("left")

    def newly_odd(self) -> Iterator[tuple[str, int]]:
        """Yield how many pictures of each stream were found to be odd since the last call."""
        for stream, seen in self._seen.items():
            if (usual := self._usual.get(STREAMS[stream].sensor)) is not None and (
                count := seen.total() - seen[usual] - self._counted[stream]
            ):
                self._counted[stream] += count
                yield stream, count

    def check(self, final: bool) -> None:
        """Refuse a stream that is mostly of another size: it is another camera's."""
        for stream, odd in self._counted.items():
            seen, camera = self._seen[stream], STREAMS[stream].sensor
            if 2 * odd > seen.total() and (final or odd >= _ODD_PICTURES_TO_REFUSE):
                usual = self._usual[camera]
                shapes = next(s for s, _ in seen.most_common() if s != usual), usual
                found, wanted = (f"{width}×{height}" for height, width in shapes)
                raise CalibrationError(
                    f"{stream} is {found}, but its calibration is for {wanted}. "
                    "Give this camera's own with --calibration."
                    if camera in self._calibrated
                    else f"{stream} is {found}, but the {camera} camera's other pictures are "
                    f"{wanted}. Leave one out with --topics {stream}=none."
                )

    def _shape(self, stream: str) -> tuple[int, ...]:
        camera = STREAMS[stream].sensor
        if camera not in self._usual:
            own = [name for name in self._seen if STREAMS[name].sensor == camera]
            shapes: Counter[tuple[int, ...]] = sum((self._seen[name] for name in own), Counter())
            if len(shapes) > 1 and self._across:
                shapes.update(image.pixels.shape[:2] for image in self._across(own))
            self._usual[camera] = shapes.most_common(1)[0][0]
        return self._usual[camera]


class ImageBits:
    """How many bits of 16-bit camera images are in use. The two cameras of a pair share the value.

    It is chosen at the pair's first row, and rises at a row that would otherwise be clipped.
    """

    def __init__(self, plan: Plan, across: PicturesAcross | None) -> None:
        self._plan, self._across = plan, across
        self._bits: dict[tuple[str, ...], int] = {}
        self._set_bits: dict[tuple[str, ...], int] = defaultdict(int)
        """Each bit that any pixel has had, until the choice."""

    def add(self, stream: str, image: Image) -> None:
        if _is_deep(stream, image) and _PAIR_OF[stream] not in self._bits:
            self._set_bits[_PAIR_OF[stream]] |= _set_bits(image)

    def choose(self, match: Match) -> None:
        deep = {
            stream: image
            for stream, image in match.partners.items()
            if isinstance(image, Image) and _is_deep(stream, image)
        }
        for stream, image in deep.items():
            pair = _PAIR_OF[stream]
            if pair not in self._bits and (bits := self._first_choice(pair)):
                self._bits[pair] = bits
            if pair in self._bits and (needed := _enough(_set_bits(image))) > self._bits[pair]:
                log.warning(
                    "%s needs %d bits, so its rows are darker from here on.", stream, needed
                )
                self._bits[pair] = needed
        match.image_bits = {stream: self._bits.get(_PAIR_OF[stream], 0) for stream in deep}

    def _first_choice(self, pair: tuple[str, ...]) -> int:
        """Return 0 while every picture is black, which tells nothing."""
        if (given := self._plan.settings.image_bits) != "auto":
            return int(given)
        if not (set_bits := self._set_bits[pair]):
            return 0
        if self._across:
            for image in self._across(self._plan.streams.intersection(pair)):
                set_bits |= _set_bits(image) if image.pixels.dtype == np.uint16 else 0
        is_davis = self._plan.rig.streams("events", sensor=STREAMS[pair[0]].sensor)
        return 16 if is_davis and not set_bits & _DAVIS_SPARE_BITS else _enough(set_bits)


def _is_deep(stream: str, image: Image) -> bool:
    return stream in _PAIR_OF and image.pixels.dtype == np.uint16


def _set_bits(image: Image) -> int:
    return int(np.bitwise_or.reduce(image.pixels, axis=None))


def _enough(set_bits: int) -> int:
    return next(bits for bits in IMAGE_BITS if set_bits < 2**bits)
