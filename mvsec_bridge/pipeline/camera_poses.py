"""What is worked out about the camera's motion as samples pass: derived poses, and gravity."""

import numpy as np

from mvsec_bridge.geometry.gravity import GravityEstimator, choose_imu
from mvsec_bridge.geometry.lidar.odometry import LidarOdometry
from mvsec_bridge.geometry.tf_tree import TfTree
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.samples import Array, Cloud, Image, Imu, Poses, Timed
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.sync.poses import PoseTrack


class CameraPoses:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._tree: TfTree | None = None
        self._optical_frame = self._optical_role = ""
        self._body_frame: str | None = None
        self._odometry: LidarOdometry | None = None
        self._imu_stream = ""
        self._estimator: GravityEstimator | None = None
        self.follow_plan()

    def follow_plan(self) -> None:
        """Live, a plan may gain an IMU, or change a source that has given no pose yet."""
        plan, settings = self._plan, self._plan.settings
        if plan.pose_stream != "tf_pose":
            self._tree = None
        elif self._tree is None:
            self._tree = TfTree(settings.max_pose_gap_ns, settings.max_lag_ns)
        T_left_lidar = plan.rig.calibration.T_left_lidar if plan.rig.calibration else None
        if plan.pose_stream != "lidar_odometry":
            self._odometry = None
        elif self._odometry is None and T_left_lidar is not None:
            self._odometry = LidarOdometry(T_left_lidar)
        # Poses that start late are paired with the readings from just before them too.
        if self._estimator is None and (imu := choose_imu(plan.rig)):
            self._imu_stream, self._estimator = imu[0], GravityEstimator(imu[1])
        self._is_body = not np.array_equal(plan.T_pose_cam, np.eye(4))

    def add(self, stream: str, sample: Timed) -> Poses | None:
        """Take any sample. A sweep may give a pose at once."""
        if isinstance(sample, Cloud) and self._odometry:
            return self._odometry.add(sample)
        if isinstance(sample, Imu) and self._estimator and stream == self._imu_stream:
            self._estimator.add_imu(sample)
        elif isinstance(sample, Image) and self._tree and not self._optical_frame:
            if STREAMS[stream] == self._plan.rig.tf_stream():
                self._optical_frame, self._optical_role = sample.frame_id, STREAMS[stream].sensor
        elif isinstance(sample, Poses):
            self._add_poses(stream, sample)
        return None

    def from_tf(self, final: bool) -> Poses | None:
        """Return the poses that TF has completed since the last call."""
        if self._tree is None or not self._optical_frame:
            return None
        poses = self._tree.take_poses(self._optical_frame, final)
        camera = self._plan.rig.camera(self._optical_role)
        if not poses or self._optical_role == "left" or not camera or camera.T_cam_left is None:
            return poses
        track = PoseTrack(poses.t_ns, poses.values, 0).moved(camera.T_cam_left)
        return Poses(track.t_ns, track.values, poses.frame_id)

    def gravity(self, until_ns: int | None = None) -> Array | None:
        if self._plan.gravity is not None:
            return np.array(self._plan.gravity)
        return self._estimator.estimate(until_ns) if self._estimator else None

    def _add_poses(self, stream: str, poses: Poses) -> None:
        plan = self._plan
        if stream == plan.pose_stream and self._estimator:
            if self._is_body:
                track = PoseTrack(poses.t_ns, poses.values, 0).moved(plan.T_pose_cam)
                poses = Poses(track.t_ns, track.values)
            self._estimator.add_poses(poses)
        elif self._tree and stream == plan.tf_body_stream and poses.child_frame_id:
            self._body_frame = poses.child_frame_id
            self._tree.add(poses, static=False)
        # A node that publishes odometry often repeats it on TF.
        elif (
            self._tree and STREAMS[stream].kind == "tf" and poses.child_frame_id != self._body_frame
        ):
            self._tree.add(poses, static=stream == "tf_static")
