import signal
from pathlib import Path
from typing import Annotated, Any

import typer

from mvsec_bridge.cli.options import with_settings
from mvsec_bridge.cli.progress import progress_bar


@with_settings("files")
def command(
    inputs: Annotated[list[Path], typer.Argument(help="Recordings, or folders of them.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The dataset to add to.")],
    merge: Annotated[bool, typer.Option("--merge", help="Read all inputs as one.")] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Also add recordings that the dataset already holds.")
    ] = False,
    episode: Annotated[
        list[int] | None,
        typer.Option(help="An episode of a dataset to convert; may be repeated. [default: all]"),
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Recordings to convert side by side.")] = 1,
    scheduler: Annotated[
        str | None, typer.Option(help="The address of a Dask cluster that sees the same files.")
    ] = None,
    **given: Any,
) -> None:
    """Convert bags, HDF5 files, TUM or text folders and recorded datasets to episodes."""
    from mvsec_bridge.conversion.convert import convert
    from mvsec_bridge.conversion.result import Conversion, IncompleteError

    # Like Ctrl-C, this unwinds and so clears the unfinished episode away.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    result = Conversion()
    try:
        with progress_bar("Converting") as progress:
            given |= {"merge": merge, "again": again, "jobs": jobs, "scheduler": scheduler}
            result = convert(inputs, output, episode=episode or (), progress=progress, **given)
    except IncompleteError as error:
        result = error.result
        raise
    finally:
        if result.episodes:
            # Any earlier, this would load NumPy before the helpers have been started.
            from mvsec_bridge.episodes.format.summary import summarise

            print(summarise(result.episodes), flush=True)
