"""``mvsec-bridge evaluate``."""

import json
from pathlib import Path
from typing import Annotated

import typer

from mvsec_bridge.cli.progress import progress_bar


def command(
    dataset: Annotated[Path, typer.Argument(help="The dataset that holds the truth.")],
    predictions: Annotated[
        Path, typer.Argument(help="A folder of EPISODE_FRAME.npy, or of N.npy counted from 0.")
    ],
    protocol: Annotated[
        str, typer.Option(help="The rules, such as tulyakov2019/sparse, ev_flownet/dt1 or hmnet.")
    ],
    split: Annotated[
        str | None, typer.Option(help="Published frames, such as tulyakov2019/split1/test.")
    ] = None,
    episode: Annotated[
        list[int] | None, typer.Option(help="An episode to score; may be repeated. [default: all]")
    ] = None,
    horizon_ms: Annotated[
        float | None, typer.Option(help="How far back the sparse stereo mask looks. [default: 500]")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score saved predictions by a published protocol."""
    from mvsec_bridge.dataset import open_dataset
    from mvsec_bridge.dataset.scoring.saved import SavedPredictions

    frames = open_dataset(dataset, episodes=episode or None)
    if split:
        frames = frames.split(split.lower())
    saved = SavedPredictions(predictions, frames)
    with progress_bar("Scoring") as progress:
        scores = frames.evaluate(protocol.lower(), saved, horizon_ms=horizon_ms, progress=progress)
    print(json.dumps(scores.to_json(), indent=2) if as_json else scores)
