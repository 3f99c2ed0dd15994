"""Which calibration a recording gets."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mvsec_bridge.calibration.files import find_calibration, from_camera_infos, load_calibration
from mvsec_bridge.model.calibration import Calibration
from mvsec_bridge.model.description import Description
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.samples import CameraInfo
from mvsec_bridge.model.settings import Settings
from mvsec_bridge.pipeline.choices.survey import Survey


def choose_calibration(
    description: Description, settings: Settings, inputs: Sequence[Path]
) -> Calibration | None:
    """Return the calibration that files give. CameraInfo topics are the last resort."""
    if settings.calibration:
        return load_calibration(settings.calibration)
    if description.calibration is not None:
        return description.calibration
    beside = find_calibration(inputs) if inputs else None
    return load_calibration([beside]) if beside else None


def fit_calibration(
    survey: Survey,
    calibration: Calibration | None,
    camera_infos: Mapping[str, CameraInfo],
    inputs: Sequence[Path],
) -> Calibration | None:
    """Give each of the recording's cameras its lens, and note what stays unrectified."""
    if calibration is None:
        try:
            calibration = from_camera_infos(dict(camera_infos))
        except CalibrationError as error:
            if survey.settings.rectify and not survey.live:
                raise
            survey.notes.append(str(error))
    if calibration is not None:
        survey.notes.append(f"Calibration: {calibration.origin}.")
        if "right" not in calibration.cameras and {"image_right", "events_right"} & {
            *survey.present
        }:
            survey.notes.append("The calibration has no right camera, which stays unrectified.")
    elif survey.live:
        survey.notes.append(
            "No calibration: recording unrectified, with NaN intrinsics. Set calibration, or "
            "convert the recorded dataset with --calibration afterwards."
        )
    elif survey.settings.rectify:
        raise CalibrationError(
            f"No calibration for {', '.join(map(str, inputs))}. Give one with --calibration, "
            "or keep the raw pixels with --no-rectify."
        )
    return calibration
