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
) -> None:
    """Write a simulated MVSEC recording: data, ground truth and camchain."""
    from mvsec_bridge.simulator import simulate

    with progress_bar("Simulating") as progress:
        simulation = simulate(
            output,
            progress,
            seconds=seconds,
            event_rate=event_rate,
            format=format,
            seed=seed,
            scene=scene,
            name=name,
            streams=streams,
            without=without,
            message_ms=message_ms,
            encoding=encoding,
            point_time=point_time,
            time_offsets=time_offsets,
        )
    print(f"Simulated {seconds:g} s of the {scene} scene:")
    for path in (*simulation.inputs, simulation.camchain):
        print(f"  {path}")
