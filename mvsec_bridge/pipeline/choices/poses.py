"""Which source gives the rows their poses."""

from mvsec_bridge.geometry.lidar import odometry
from mvsec_bridge.geometry.tf_tree import TfTree
from mvsec_bridge.model.errors import MissingExtraError
from mvsec_bridge.model.plan import PoseStream
from mvsec_bridge.model.rig import Rig
from mvsec_bridge.model.samples import Image, Poses
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.pipeline.choices.survey import Survey

POSE_TOPICS: tuple[PoseStream, ...] = ("pose", "odometry")
_TF = ("tf", "tf_static")


def choose_poses(survey: Survey, rig: Rig) -> tuple[PoseStream | None, str | None]:
    """Return the stream of the rows' poses, and that of a body whose poses TF completes.

    A body's poses beat another source only if the user chose them and TF ties them to the camera.
    """
    description, settings = survey.description, survey.settings
    wanted = settings.pose_source
    topics = [s for s in POSE_TOPICS if s in survey.present and wanted in (s, "auto")]
    for topic in topics:
        if topic in description.camera_poses or settings.T_cam_body:
            return topic, None
    if not topics:
        return _without_topic(survey, rig), None

    body = topics[0]
    chain = _Chain(survey, rig, body)
    is_chosen = body in (wanted, description.tf_body_stream) or body in settings.topics
    if is_chosen and chain.reaches_body:
        return "tf_pose", body
    source = _without_topic(survey, rig) if wanted == "auto" else None
    # Live, the first moments may not tell, and then only the user's choice goes before TF.
    tf_fails = chain.lacks_body or (is_chosen and not chain.works_alone)
    if chain.may_reach_body and (source is None or (source == "tf_pose" and tf_fails)):
        return "tf_pose", body
    rows = f"take their poses from {source}" if source else "have no pose"
    survey.notes.append(
        f"{description.streams[body].name} may describe a body rather than the left camera, so "
        f"it is kept in poses/ and the rows {rows}. To use it, set T_cam_body."
    )
    return source, None


def _without_topic(survey: Survey, rig: Rig) -> PoseStream | None:
    wanted, calibration = survey.settings.pose_source, rig.calibration
    has_lidar = "lidar" in survey.present and calibration and calibration.T_left_lidar is not None
    if has_lidar and wanted in ("auto", "lidar"):
        if odometry.available():
            return "lidar_odometry"
        missing = MissingExtraError("Lidar odometry", "odometry")
        if wanted == "lidar" and not survey.live:
            raise missing
        survey.notes.append(str(missing))
    if "tf" in survey.present and wanted in ("auto", "tf"):
        return "tf_pose"
    if wanted not in ("auto", "none"):
        needs = "lidar and T_cam0_lidar" if wanted == "lidar" else f"a {wanted} topic"
        survey.refuse(f"--pose-source {wanted} needs {needs}. Supply that, or use auto.")
    return None


class _Chain:
    """What the first seconds of TF say of the way from the left camera up to a body."""

    def __init__(self, survey: Survey, rig: Rig, body: str) -> None:
        pictures = [found.name] if (found := rig.tf_stream()) else []
        is_possible = bool(pictures) and any(stream in survey.present for stream in _TF)
        tree = TfTree(survey.settings.max_pose_gap_ns)
        optical_frame, body_frame, on_tf = "", None, set()
        for stream, sample in survey.first_samples([*_TF, *pictures, body] if is_possible else []):
            if isinstance(sample, Image):
                optical_frame = optical_frame or sample.frame_id
            elif isinstance(sample, Poses) and stream == body:
                body_frame = sample.child_frame_id.lstrip("/")
            elif isinstance(sample, Poses):
                tree.add(sample, static=STREAMS[stream].latched)
                if not STREAMS[stream].latched:
                    on_tf.add(sample.child_frame_id.lstrip("/"))
        self.reaches_body = bool(body_frame) and body_frame in tree.frames_from(optical_frame)
        # A link may still come, but a PoseStamped never names its body.
        self.may_reach_body = is_possible and body_frame != ""
        is_moved = tree.take_poses(optical_frame, final=True) is not None
        self.works_alone = is_moved or (self.reaches_body and body_frame in on_tf)
        self.lacks_body = self.reaches_body and bool(on_tf) and not self.works_alone
