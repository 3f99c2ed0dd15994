"""What subscribers get from the recorder, the bridge and rig_tf."""

import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.ros_data import EVENTS, IMAGE, converted, light
from support.ros_rig import (  # noqa: F401
    assert_same_rows,
    manifests,
    rig_fixture,
    stamp_ns,
    table,
    upstream,
    wait_until,
)
from support.simulated import simulated

TYPES = {
    "depth_image_rect": IMAGE,
    "image_rect": IMAGE,
    "camera_info": "sensor_msgs/msg/CameraInfo",
    "events": EVENTS,
    "events_rect": "sensor_msgs/msg/PointCloud2",
    "blended_image_rect": IMAGE,
}
OUTPUTS = {f"{side}/{name}": kind for side in ("left", "right") for name, kind in TYPES.items()}
OUTPUTS["pose"] = "geometry_msgs/msg/PoseStamped"


def listen_to_outputs(rig, names=OUTPUTS):
    heard = {name: rig.listen(f"/mvsec_bridge/{name}", OUTPUTS[name]) for name in names}
    ours = [s for s in rig.node.subscriptions if s.topic_name.startswith("/mvsec_bridge/")]
    rig.spin_until(lambda: all(s.get_publisher_count() for s in ours), "the outputs")
    return heard


def matrix(translation, rotation):
    T = np.eye(4)
    T[:3, :3] = Rotation.from_quat([getattr(rotation, axis) for axis in "xyzw"]).as_matrix()
    T[:3, 3] = [getattr(translation, axis) for axis in "xyz"]
    return T


def test_the_bridge_publishes_every_output_under_the_frames_stamp(rig):
    sim = simulated(seconds=1)
    truth, stamps = sim.truth, sim.truth.stamps("depth_rect_left").tolist()
    bridge = rig.executable("bridge", calibration=sim.camchain, bag=",".join(map(str, sim.inputs)))
    heard = listen_to_outputs(rig)
    rig.play(*sim.inputs, "--wait-for", "recorder")
    rig.spin_until(lambda: all(len(m) >= len(stamps) for m in heard.values()), "every frame")
    bridge.finish()
    assert not list(rig.folder.iterdir())
    for name, messages in heard.items():
        assert list(map(stamp_ns, messages)) == stamps, name

    for side in ("left", "right"):
        camera = truth.cameras[side]
        for index in (0, 7, len(stamps) - 1):
            one = {name: heard[f"{side}/{name}"][index] for name in TYPES}
            depth = np.frombuffer(one["depth_image_rect"].data, "<f4").reshape(260, 346)
            assert one["depth_image_rect"].encoding == "32FC1"
            np.testing.assert_array_equal(depth, truth.depth(stamps[index], side, True, True))
            np.testing.assert_allclose(one["camera_info"].p, camera.P.ravel())
            assert one["camera_info"].header.frame_id == "mvsec_left_rect_optical"
            assert one["image_rect"].header.frame_id == f"mvsec_{side}_rect_optical"

            window = truth.events(side, stamps[index - 1] if index else None, stamps[index])
            got = [
                (e.ts.sec * 10**9 + e.ts.nanosec, e.x, e.y, e.polarity)
                for e in one["events"].events
            ]
            assert got == list(zip(window.t_ns, window.x, window.y, window.p, strict=True))
            cloud = one["events_rect"]
            rows = np.frombuffer(cloud.data, np.uint8).reshape(-1, cloud.point_step)
            at = {
                field.name: rows[:, field.offset : field.offset + 4].copy()
                for field in cloud.fields
            }
            xy = np.hstack([at["x"].view("<f4"), at["y"].view("<f4")])
            np.testing.assert_allclose(xy, camera.event_map[window.y, window.x], atol=0.01)
            t_ns = at["sec"].view("<i4").astype(int) * 10**9 + at["nanosec"].view("<u4")
            np.testing.assert_array_equal(t_ns[:, 0], window.t_ns)
            age_ms = (stamps[index] - window.t_ns) / 1e6
            np.testing.assert_allclose(at["z"].view("<f4")[:, 0], age_ms, rtol=1e-6)
            np.testing.assert_array_equal(at["polarity"][:, 0], window.p)

            # The frame's last event that lands well inside is drawn in pure red or blue.
            blended = np.frombuffer(one["blended_image_rect"].data, np.uint8).reshape(260, 346, 3)
            if index:
                u, v = np.rint(xy[((xy > 5) & (xy < 250)).all(axis=1)][-1]).astype(int)
                assert blended[v, u].max() == 255
                assert len(np.unique(blended.reshape(-1, 3), axis=0)) > 20
    pose = heard["pose"][7].pose
    expected = truth.pose(stamps[7], "left", rectified=True)
    np.testing.assert_allclose(matrix(pose.position, pose.orientation), expected, atol=1e-4)


# Debian's image_geometry is for ROS 1, and for the system's Python.
TRIANGULATE = """
import json, sys
from image_geometry import StereoCameraModel
from sensor_msgs.msg import CameraInfo
given = json.load(sys.stdin)
model = StereoCameraModel()
model.fromCameraInfo(*(CameraInfo(**fields) for fields in given["infos"]))
(u, v), (u_right, _) = given["pixels"]
print(json.dumps(model.projectPixelTo3d((u, v), u - u_right)))
"""


@pytest.mark.skipif(
    not Path("/usr/lib/python3/dist-packages/image_geometry").exists(),
    reason="needs Debian's python3-image-geometry",
)
def test_image_geometry_triangulates_from_the_two_camera_infos(rig):
    sim = simulated(seconds=1)
    rig.executable("bridge", calibration=sim.camchain, bag=",".join(map(str, sim.inputs)))
    heard = listen_to_outputs(rig, ["left/camera_info", "right/camera_info"])
    rig.play(*sim.inputs, "--wait-for", "recorder")
    rig.spin_until(lambda: all(heard.values()), "both camera_info")
    infos = [messages[0] for messages in heard.values()]
    assert infos[0].header == infos[1].header

    point_m = np.array([0.4, -0.3, 2.5])
    cameras = [sim.truth.cameras[side] for side in ("left", "right")]
    in_left = cameras[0].T_left_rectified @ [*point_m, 1]
    pixels = [c.rectified.project(np.linalg.solve(c.T_left_rectified, in_left)) for c in cameras]
    fields = [{key: list(getattr(info, key.lower())) for key in "DKRP"} for info in infos]
    given = json.dumps({"infos": fields, "pixels": np.array(pixels).tolist()})
    found = subprocess.check_output(["/usr/bin/python3", "-Ic", TRIANGULATE], input=given.encode())
    np.testing.assert_allclose(json.loads(found), point_m, atol=1e-6)


SUBSCRIBER = """
import rclpy
from sensor_msgs.msg import Image
rclpy.init()
node = rclpy.create_node("slow")
for name in ("left/image_rect", "left/blended_image_rect", "right/blended_image_rect"):
    node.create_subscription(Image, f"/mvsec_bridge/{name}", lambda _: print("got", flush=True), 1)
try:
    rclpy.spin(node)
except BaseException:
    pass
"""


def test_a_subscriber_that_hangs_does_not_hold_up_the_recording(rig):
    sim = light()
    subscriber = rig.python("-c", SUBSCRIBER)
    recorder = rig.record("--calibration", sim.camchain)
    player = rig.play(*sim.inputs, "--wait-for", "recorder", "--loop", "--rate", "3")
    subscriber.wait_for("got")
    subscriber.send(signal.SIGSTOP)
    after = len(manifests(rig.dataset))
    wait_until(lambda: manifests(rig.dataset)[after + 1 :], lambda: "a whole pass")
    player.interrupt()
    assert "Nothing was lost." in recorder.interrupt()
    assert_same_rows(rig.dataset, converted(*sim.inputs), episode=after)


def test_nothing_is_published_without_subscribers_and_parameters_are_described(rig):
    from rcl_interfaces.srv import DescribeParameters

    sim = light()
    config = rig.folder / "parameters.yaml"
    config.write_text(
        "/**:\n  ros__parameters:\n    slop: 0.01\n    topics: {events_right: none}\n"
    )
    recorder = rig.executable("recorder", "--params-file", config, rectify="false")
    status = rig.diagnostics()
    rig.play(*sim.inputs, "--rate", "0", "--wait-for", "recorder").finish()
    assert status("frames", lambda values: int(values["frames"]) > 50)["published"] == "0"

    client = rig.node.create_client(
        DescribeParameters, "/mvsec_bridge/recorder/describe_parameters"
    )
    rig.spin_until(client.service_is_ready, "the parameter service")
    future = client.call_async(DescribeParameters.Request(names=["slop", "max_lag", "output"]))
    rig.spin_until(future.done, "the descriptions")
    assert [bool(d.description) and d.read_only for d in future.result().descriptors] == [True] * 3
    recorder.interrupt()
    (dataset,) = rig.folder.glob("recording_20*")
    assert manifests(dataset)[0]["plan"]["settings"]["slop"] == "0.01"
    assert table(dataset, "events_right") is None
