"""Which topic feeds which stream."""

import pytest

from mvsec_bridge.model.description import TopicInfo
from mvsec_bridge.sources.topics import describe, mapping_problem
from mvsec_bridge.text.config import load_settings

EVENTS, PACKET = "dvs_msgs/msg/EventArray", "event_camera_msgs/msg/EventPacket"
IMAGE, JPEG = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
INFO, IMU = "sensor_msgs/msg/CameraInfo", "sensor_msgs/msg/Imu"
CLOUD, POSE = "sensor_msgs/msg/PointCloud2", "geometry_msgs/msg/PoseStamped"
TF = "tf/msg/tfMessage"

MVSEC = {
    "/davis/left/events": (EVENTS, "events_left"),
    "/davis/right/events": (EVENTS, "events_right"),
    "/davis/left/image_raw": (IMAGE, "image_left"),
    "/davis/left/camera_info": (INFO, "camera_info_left"),
    "/davis/left/imu": (IMU, "imu_left"),
    "/davis/left/depth_image_raw": (IMAGE, "depth_left"),
    "/davis/right/depth_image_rect": (IMAGE, "depth_rect_right"),
    "/davis/left/blended_image_rect": (IMAGE, None),
    "/davis/left/pose": (POSE, "pose"),
    "/davis/left/odometry": (POSE, "odometry"),
    "/visensor/right/image_raw": (IMAGE, "image_vi_right"),
    "/visensor/imu": (IMU, "imu_visensor"),
    "/visensor/cust_imu": ("visensor_node/msg/visensor_imu", "cust_imu"),
    "/velodyne_point_cloud": (CLOUD, "lidar"),
    "/gps/fix": ("sensor_msgs/msg/NavSatFix", None),
}
TUM = {
    "/camera/rgb/image_color": (IMAGE, "image_left"),
    "/camera/rgb/camera_info": (INFO, "camera_info_left"),
    "/camera/depth/image": (IMAGE, "depth_left"),
    "/camera/depth/camera_info": (INFO, None),
    "/imu": (IMU, "imu_left"),
    "/tf": (TF, "tf"),
}
RIGS = {
    "mvsec": MVSEC,
    "tum": TUM,
    "one camera": {
        "/dvs/events": (EVENTS, "events_left"),
        "/dvs/image_raw": (IMAGE, "image_left"),
        "/dvs/rendering": (IMAGE, None),
        "/dvs/imu": (IMU, "imu_left"),
        "/dvs/camera_info": (INFO, "camera_info_left"),
        "/other/imu": (IMU, None),
        "/ouster/points": (CLOUD, "lidar"),
    },
    "dv-ros2 at the root": {
        "/events": ("dv_ros2_msgs/msg/EventArray", "events_left"),
        "/frame": (IMAGE, "image_left"),
        "/imu": (IMU, "imu_left"),
        "/camera_info": (INFO, "camera_info_left"),
    },
    "triggers and no frames": {
        "/event_camera/events": (PACKET, "events_left"),
        "/event_camera/trigger": (PACKET, "triggers_left"),
        "/event_camera/camera_info": (INFO, "camera_info_left"),
    },
    "a pair": {
        "/davis_right/events": (PACKET, "events_right"),
        "/davis_left/events": (PACKET, "events_left"),
        "/davis_right/image_raw/compressed": (JPEG, "image_right"),
        "/davis_right/camera_info": (INFO, "camera_info_right"),
        "/davis_left/image_raw": (IMAGE, "image_left"),
        "/davis_left/image_raw/compressed": (JPEG, None),
    },
    "a pair in one folder": {
        "/rig/eventsLeft": (EVENTS, "events_left"),
        "/rig/eventsRight": (EVENTS, "events_right"),
        "/rig/image_raw": (IMAGE, None),
    },
    "a colour pair beside the event cameras": {
        "/left/dvs/events": (EVENTS, "events_left"),
        "/right/dvs/events": (EVENTS, "events_right"),
        "/left/rgb/image": (IMAGE, "image_vi_left"),
        "/left/rgb/camera_info": (INFO, "camera_info_vi_left"),
        "/right/rgb/image/compressed": (JPEG, "image_vi_right"),
    },
    "a RealSense beside an event camera": {
        "/dvx/events": (EVENTS, "events_left"),
        "/camera/color/image_raw": (IMAGE, "image_vi_left"),
        "/camera/infra1/image_rect_raw": (IMAGE, None),
        "/camera/aligned_depth_to_color/image_raw": (IMAGE, None),
        "/visualization/image": (IMAGE, None),
    },
    "a numbered pair": {
        "/dvx/events": (EVENTS, "events_left"),
        "/cam1/image_raw": (IMAGE, "image_vi_right"),
        "/cam0/image_raw": (IMAGE, "image_vi_left"),
    },
    "two cameras that nothing tells apart": {
        "/dvx/events": (EVENTS, "events_left"),
        "/front/image_raw": (IMAGE, None),
        "/back/image_raw": (IMAGE, None),
    },
    "a lone IMU and a lone pose": {
        "/dvx/events": (EVENTS, "events_left"),
        "/xsens/data": (IMU, "imu_left"),
        "/wheels": ("nav_msgs/msg/Odometry", "odometry"),
        "/goal_pose": (POSE, None),
    },
    "ambiguous": {
        "/a/pose": (POSE, None),
        "/b/pose": (POSE, None),
        "/a/imu": (IMU, None),
        "/b/imu": (IMU, None),
        "/bright/events": (EVENTS, None),
        "/dark/events": (EVENTS, None),
        "/front/points": (CLOUD, None),
        "/back/points": (CLOUD, None),
    },
    "MVSEC's right camera alone": {"/davis/right/events": (EVENTS, "events_right")},
    "no leading slash": {"davis/left/events": (EVENTS, "events_left")},
    "a known name of another type": {"/davis/left/imu": (IMAGE, None)},
    "nothing": {},
}


def infos(rig):
    return [TopicInfo(name, type_name) for name, (type_name, _) in rig.items()]


def assigned(topics, mapping=None):
    description = describe("bag", topics, load_settings(topics=mapping))
    return {stream: topic.name for stream, topic in description.streams.items()}


@pytest.mark.parametrize("rig", RIGS.values(), ids=RIGS)
def test_assignment_without_settings(rig):
    expected = {stream: name for name, (_, stream) in rig.items() if stream}
    assert assigned(infos(rig)) == assigned(infos(rig)[::-1]) == expected
    others = describe("live", infos(rig), load_settings()).other_topics
    assert [topic.name for topic in others] == [name for name in rig if not rig[name][1]]


def test_only_mvsec_topics_are_ground_truth_and_camera_poses():
    own = describe("bag", infos(MVSEC), load_settings())
    assert (own.depth_source, own.camera_poses) == ("ground_truth", ("pose", "odometry"))
    assert (own.anchor, own.gravity) == ("auto", None)
    topics = [*infos(MVSEC), TopicInfo("/vicon", POSE), TopicInfo("/zed/depth", IMAGE)]
    other = describe("bag", topics, load_settings(topics="pose=/vicon,depth_left=/zed/depth"))
    assert (other.depth_source, other.camera_poses) == ("sensor", ("odometry",))


def test_live_a_lone_imu_or_pose_waits_for_a_camera():
    topics = infos(RIGS["a lone IMU and a lone pose"])
    assert not describe("live", topics[1:], load_settings(), more_may_come=True).streams
    assert len(describe("live", topics, load_settings(), more_may_come=True).streams) == 3


def test_metavisions_numbered_pair():
    topics = [TopicInfo(f"/event_cam_{n}/events", PACKET) for n in (1, 0)]
    streams = describe("bag", topics, load_settings()).streams
    assert streams == {"events_left": topics[1], "events_right": topics[0]}
    first = describe("live", topics[:1], load_settings(), more_may_come=True).streams
    assert first == {"events_right": topics[0]}


def test_tum_conventions():
    tum = describe("bag", infos(TUM), load_settings())
    assert (tum.anchor, tum.gravity, tum.depth_source) == ("image", (0, 0, -1), "sensor")


def test_the_settings_win_and_bring_what_lies_beside():
    topics = [
        *infos(RIGS["ambiguous"]),
        TopicInfo("/dark/imu", IMU),
        TopicInfo("/rs/color/image_raw/compressed", JPEG),
        TopicInfo("/rs/color/camera_info", INFO),
        TopicInfo("/dark/camera_info", INFO),
    ]
    assert assigned(topics, "events_left=dark/events,image_left=/rs/color/image_raw") == {
        "events_left": "/dark/events",
        "imu_left": "/dark/imu",
        "image_left": "/rs/color/image_raw/compressed",
        "camera_info_left": "/rs/color/camera_info",
    }


def test_swapped_cameras():
    streams = assigned(
        infos(MVSEC), "events_left=/davis/right/events,events_right=/davis/left/events"
    )
    assert streams["events_left"] == "/davis/right/events"
    assert streams["events_right"] == "/davis/left/events"


@pytest.mark.parametrize("stream", ["events_left", "events_right", "lidar", "image_left"])
def test_none_removes_one_stream_and_changes_no_other(stream):
    expected = assigned(infos(MVSEC))
    del expected[stream]
    assert assigned(infos(MVSEC), f"{stream}=none") == expected


def test_an_empty_topic_feeds_nothing():
    topics = [TopicInfo("/davis/left/events", EVENTS, 0), TopicInfo("/dvs/events", EVENTS, 5)]
    assert assigned(topics) == {"events_left": "/dvs/events"}


@pytest.mark.parametrize(
    ("name", "problem"),
    [("/davis/lfet/events", "is not there"), ("/visensor/imu", IMU), ("/empty", "no messages")],
)
def test_a_wrong_mapping_is_never_replaced_and_names_what_exists(name, problem):
    topics = [*infos(MVSEC), TopicInfo("/empty", EVENTS, 0)]
    assert "events_left" not in assigned(topics, f"events_left={name}")
    line = mapping_problem(topics, load_settings(topics=f"events_left={name}"))
    for part in (name, problem, "give one of /davis/left/events, /davis/right/events.", "/gps/fix"):
        assert part in line
    assert mapping_problem(topics, load_settings(topics="events_left=none")) is None
