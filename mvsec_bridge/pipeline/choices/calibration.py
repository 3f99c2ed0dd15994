"""Which calibration a recording gets."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from mvsec_bridge.calibration.camchain import located
from mvsec_bridge.calibration.files import find_calibration, from_camera_infos, load_calibration
from mvsec_bridge.calibration.plausible import is_placeholder
from mvsec_bridge.calibration.roles import Seen, assign_roles, calibration_of
from mvsec_bridge.model.calibration import Calibration, Chain
from mvsec_bridge.model.description import Description
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.rig import PICTURE_KINDS, Rig
from mvsec_bridge.model.samples import CameraInfo, Events, Image
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.model.streams import CAMERAS, STREAMS
from mvsec_bridge.pipeline.choices.survey import Survey


def choose_calibration(
    description: Description, settings: Settings, inputs: Sequence[Path]
) -> Calibration | None:
    """Return the calibration that files give. CameraInfo topics are the last resort."""
    if settings.calibration and not description.follows_given_calibration:
        return load_calibration(settings.calibration)
    if description.calibration is not None:
        return description.calibration
    beside = find_calibration(inputs) if inputs else None
    return load_calibration([beside]) if beside else None


def make_rig(
    survey: Survey,
    calibration: Calibration | None,
    camera_infos: Mapping[str, CameraInfo],
    inputs: Sequence[Path],
) -> Rig:
    """Give each of the recording's cameras its lens, and note what stays unrectified."""
    must_rectify = survey.settings.rectify and not survey.live
    try:
        if calibration is None:
            calibration = from_camera_infos(dict(camera_infos))
        elif calibration.chain:
            calibration = assigned(survey, calibration.chain)
    except CalibrationError as error:
        if must_rectify or (survey.settings.calibration and not survey.live):
            raise
        survey.notes.append(str(error))
        calibration = None
    rig = Rig({s: topic.name for s, topic in survey.description.streams.items()}, calibration)

    left = rig.streams(*PICTURE_KINDS, sensor="left")
    if must_rectify and (calibration is None or (left and not rig.camera("left"))):
        wanted = survey.description.usual_calibration or "one"
        raise CalibrationError(
            f"No calibration for {', '.join(map(str, inputs))}{_why_none(rig, camera_infos)}. "
            f"Give {wanted} with --calibration, or keep the raw pixels with --no-rectify."
        )
    if calibration is not None:
        survey.notes.append(f"Calibration: {calibration.origin}.")
        if survey.settings.rectify:
            survey.notes += (f"{gap.fault} {gap.remedy}" for gap in rig.calibration_gaps())
    elif survey.live:
        survey.notes.append(
            f"No calibration{_why_none(rig, camera_infos)}: recording unrectified, with NaN "
            "intrinsics. Set calibration, or convert the recorded dataset with --calibration "
            "afterwards."
        )
    return rig


def assigned(survey: Survey, chain: Chain) -> Calibration:
    """Give a chain's cameras the roles that they have in this recording."""
    streams = survey.description.streams
    pictures = [s for kind in PICTURE_KINDS for s in streams if STREAMS[s].kind == kind]
    topics: dict[str, list[str]] = {}
    for stream in pictures:
        topics.setdefault(STREAMS[stream].sensor, []).append(streams[stream].name)
    if chain.lacks_size:
        # Only a line of numbers lacks a size, and no other input loads its reader.
        from mvsec_bridge.calibration.lens_line import with_size

        with located(chain.origin):
            if not (size := _sizes(survey, pictures).get("left")):
                raise CalibrationError(
                    "It has no resolution, and the recording gives none. Add a second line of "
                    "'width height'."
                )
            chain = with_size(chain, *size)
    unread = [topic.name for topic in survey.description.other_topics if topic.count != 0]
    roles = assign_roles(chain, Seen(topics, unread, partial(_sizes, survey, pictures)))
    if roles != dict(zip(CAMERAS, range(len(chain.cameras)), strict=False)) or chain.cameras[4:]:
        role_of = {number: role for role, number in roles.items()}
        parts = (f"{c.label} is {role_of.get(n, 'unused')}" for n, c in enumerate(chain.cameras))
        survey.notes.append(f"Of the calibration's cameras, {', '.join(parts)}.")
    return calibration_of(chain, roles)


def _sizes(survey: Survey, streams: Sequence[str]) -> dict[str, tuple[int, int]]:
    sizes: dict[str, tuple[int, int]] = {}
    unheard = set(streams)
    for stream, sample in survey.first_samples(streams):
        if isinstance(sample, Image):
            sizes[STREAMS[stream].sensor] = sample.pixels.shape[1], sample.pixels.shape[0]
        elif isinstance(sample, Events) and sample.width:
            sizes[STREAMS[stream].sensor] = sample.width, sample.height
        unheard.discard(stream)
        if not unheard:
            break
    return sizes


def _why_none(rig: Rig, camera_infos: Mapping[str, CameraInfo]) -> str:
    if "left" in camera_infos and is_placeholder(camera_infos["left"]):
        return " (its CameraInfo is a driver's placeholder)"
    if rig.calibration:
        topic = rig.topics[rig.streams(*PICTURE_KINDS, sensor="left")[0].name]
        return f" ({rig.calibration.origin} has no camera for {topic})"
    return ""
