"""``mvsec-bridge simulate``"""

from pathlib import Path
from typing import Annotated

import typer

from mvsec_bridge.cli.progress import progress_bar

_GROUPS = "events, images, camera_info, imu, lidar, depth, blended, poses, right, visensor, gt"


def command(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write into.")],
    seconds: Annotated[float, typer.Option(help="The length. The motion repeats every 4 s.")] = 3.0,
    event_rate: Annotated[float, typer.Option(help="Events a second, for each camera.")] = 200_000,
    format: Annotated[
        str, typer.Option(help="ros1, ros1-lz4, ros1-bz2, sqlite3, mcap, hdf5, text or tum.")
    ] = "ros1",
    seed: Annotated[int, typer.Option(help="Varies the path, the texture and the jitter.")] = 0,
    scene: Annotated[str, typer.Option(help="room, pole, moving or street.")] = "room",
    name: Annotated[
        str, typer.Option(help="What the files are called; by default after scene and seed.")
    ] = "",
    streams: Annotated[
        str, typer.Option(help=f"Streams, such as events_left, or groups: all, {_GROUPS}.")
    ] = "all",
    without: Annotated[str, typer.Option(help="Streams or groups to leave out.")] = "",
    message_ms: Annotated[float, typer.Option(help="The length of an event message.")] = 30.0,
    encoding: Annotated[
        str, typer.Option(help="Of event messages: dvs_msgs, libcaer_cmp or evt3.")
    ] = "dvs_msgs",
    point_time: Annotated[
        bool, typer.Option(help="Give lidar points a ring and a time; else they are 16 bytes.")
    ] = True,
    time_offsets: Annotated[
        str, typer.Option(help="Seconds added to a stream's stamps, as imu_left=0.02,pose=-0.005.")
    ] = "",
    time_drifts: Annotated[
        str, typer.Option(help="Parts per million that a clock gains, as left=100,pose=-20.")
    ] = "",
    noisy: Annotated[
        bool, typer.Option("--noisy", help="Give each fault below a real rig's size.")
    ] = False,
    image_noise: Annotated[
        float | None, typer.Option(help="Its deviation, in grey levels.")
    ] = None,
    imu_noise: Annotated[
        float | None, typer.Option(help="The gyro's, in rad/s. Ten times that in m/s².")
    ] = None,
    imu_bias: Annotated[float | None, typer.Option(help="In the units of --imu-noise.")] = None,
    range_noise: Annotated[float | None, typer.Option(help="The lidar's, in metres.")] = None,
    hot_pixels: Annotated[
        int | None, typer.Option(help="How many pixels of each camera fire at 1 kHz.")
    ] = None,
    texture: Annotated[float | None, typer.Option(help="The scene's contrast, up to 1.")] = None,
    pose_jitter: Annotated[float | None, typer.Option(help="In metres, and in radians.")] = None,
    lost_packets: Annotated[
        float | None, typer.Option(help="The share of event messages that a bag lacks.")
    ] = None,
    header_jitter: Annotated[
        float | None, typer.Option(help="The most seconds by which a packet's header is late.")
    ] = None,
) -> None:
    """Write a simulated MVSEC recording: data, ground truth and camchain."""
    given = dict(locals())
    from mvsec_bridge.simulator import simulate

    with progress_bar("Simulating") as progress:
        simulation = simulate(progress=progress, **given)
    print(f"Simulated {seconds:g} s of the {scene} scene:")
    for path in (*simulation.inputs, simulation.camchain):
        print(f"  {path}")
