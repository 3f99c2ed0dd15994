"""An RGB-D camera with no events, mapped in a config and published through rclpy's own types."""

import cv2
import numpy as np
from support.ros_data import IMAGE, START_NS
from support.ros_rig import assert_accounted, message_class, rig_fixture, table  # noqa: F401
from support.rows import column

INFO, ODOMETRY = "sensor_msgs/msg/CameraInfo", "nav_msgs/msg/Odometry"
CONFIG = """
topics:
  image_left: /camera/color/image_raw
  depth_left: /camera/aligned_depth/image_raw
  seg: /labels
  odometry: /base/odom
depth_scale: 4000
T_cam_body: [1, 0, 0, 0,  0, 1, 0, -0.5,  0, 0, 1, 0,  0, 0, 0, 1]
"""
FRAMES, PERIOD_NS = 10, 40_000_000
HEIGHT, WIDTH = 48, 64


def stamped(type_name, t_ns, **fields):
    message = message_class(type_name)(**fields)
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(t_ns, 10**9)
    return message


def image(t_ns, encoding, value):
    pixels = np.tile(value, (HEIGHT, WIDTH))
    size = {"height": HEIGHT, "width": WIDTH, "step": pixels[0].nbytes}
    return stamped(IMAGE, t_ns, encoding=encoding, data=pixels.tobytes(), **size)


def messages_of(number):
    """The body moves along x at 1 m/s. Its poses lie halfway between the frames."""
    t_ns = START_NS + number * PERIOD_NS
    odometry = stamped(ODOMETRY, t_ns - PERIOD_NS // 2)
    odometry.pose.pose.position.x = (number - 0.5) * PERIOD_NS / 1e9
    info = stamped(INFO, t_ns, height=HEIGHT, width=WIDTH, distortion_model="plumb_bob")
    info.d, info.r = [0.0] * 5, np.eye(3).ravel()
    info.k = [50.0, 0.0, 32.0, 0.0, 51.0, 24.0, 0.0, 0.0, 1.0]
    info.p = [50.0, 0.0, 32.0, 0.0, 0.0, 51.0, 24.0, 0.0, 0.0, 0.0, 1.0, 0.0]
    return {
        ("/camera/color/camera_info", INFO): info,
        ("/camera/color/image_raw", IMAGE): image(t_ns + 3_000_000, "bgr8", np.uint8([0, 0, 200])),
        ("/camera/aligned_depth/image_raw", IMAGE): image(t_ns, "16UC1", np.uint16(4000 + number)),
        ("/labels", IMAGE): image(t_ns, "mono8", np.uint8(number)),
        ("/base/odom", ODOMETRY): odometry,
    }


def test_an_rgbd_rig_mapped_in_the_config_records_whole_rows(rig):
    (rig.folder / "rgbd.yaml").write_text(CONFIG)
    recorder = rig.record("--config", "rgbd.yaml")
    status = rig.diagnostics()
    # The CameraInfo topic is found from the image's, so it comes last.
    publishers = {key: rig.publisher(*key) for key in reversed(messages_of(0))}
    for number in range(FRAMES + 1):
        for key, message in messages_of(number).items():
            publishers[key].publish(message)
    status("frames", lambda values: int(values["frames"]) >= FRAMES)
    output = recorder.interrupt()
    assert "Nothing was lost." in output
    assert "/davis" not in output

    frames, numbers = table(rig.dataset, "frames")[:FRAMES], np.arange(FRAMES)
    np.testing.assert_array_equal(frames["stamp_ns"], START_NS + numbers * PERIOD_NS)
    np.testing.assert_array_equal(column(frames, "intrinsics"), [[50, 51, 32, 24]] * FRAMES)
    middle = HEIGHT // 2 * WIDTH + WIDTH // 2
    np.testing.assert_allclose(column(frames, "depth")[:, middle], 1 + numbers / 4000, rtol=1e-6)
    np.testing.assert_array_equal(column(frames, "seg")[:, middle], numbers)
    positions = column(frames, "pose")[:, [3, 7, 11]]
    np.testing.assert_allclose(positions, [[n * 0.04, 0.5, 0] for n in numbers], atol=1e-9)
    assert set(frames["depth_source"].to_pylist()) == {"sensor"}
    bgr = cv2.imdecode(np.frombuffer(frames["jpeg"][0].as_py(), np.uint8), cv2.IMREAD_COLOR)
    np.testing.assert_allclose(bgr[HEIGHT // 2, WIDTH // 2], [0, 0, 200], atol=3)
    assert table(rig.dataset, "events_left") is None
    assert_accounted(rig.dataset)
