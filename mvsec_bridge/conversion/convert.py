"""The ``convert`` function. It imports little, so that its helpers can start beside the rest."""

import os
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from mvsec_bridge.conversion.cores import helpers_for
from mvsec_bridge.conversion.result import Conversion, IncompleteError
from mvsec_bridge.model.errors import SettingsError
from mvsec_bridge.runtime.libraries import explaining_imports

PathLike = str | os.PathLike[str]


@explaining_imports()
def convert(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    merge: bool = False,
    again: bool = False,
    episode: int | Iterable[int] = (),
    jobs: int = 1,
    scheduler: str | None = None,
    progress: Callable[[float], None] | None = None,
    **settings: Any,
) -> Conversion:
    """Add the recordings in ``inputs`` to the dataset ``output``.

    ``episode`` chooses among the episodes of an input that is itself a dataset.
    ``settings`` are the command's options with underscores, such as ``calibration="rig.yaml"``,
    ``rectify=False`` or ``config="rig_settings.yaml"``. A lone recording that fails raises its
    own error. Otherwise damage and failures raise ``IncompleteError`` once the rest is done.
    """
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    paths = [Path(path).expanduser() for path in given]
    if not paths or jobs < 1:
        raise SettingsError("Give at least one input and one job.")
    with helpers_for(None if scheduler else 1) as helpers:
        from mvsec_bridge.conversion.converter import Converter
        from mvsec_bridge.conversion.task import Task
        from mvsec_bridge.episodes.store.staging import adding_to
        from mvsec_bridge.sources.find import find_recordings, only_episodes
        from mvsec_bridge.text.config import load_settings

        loaded, salt = load_settings(**settings), uuid.uuid4().hex if again else ""
        ids = {episode} if isinstance(episode, int) else set(episode)
        recordings = only_episodes(find_recordings(paths, merge), ids)
        tasks = [Task(recording, loaded, salt=salt) for recording in recordings]
        with adding_to(Path(output).expanduser()) as catalogue:
            converter = Converter(catalogue, len(tasks), progress)
            if scheduler or min(jobs, len(tasks)) > 1:
                if helpers:
                    helpers.close()  # Each job starts its own.
                converter.run_side_by_side(tasks, min(jobs, len(tasks)), scheduler)
            else:
                converter.run_in_turn(tasks, helpers)
    if converter.result.damaged or converter.result.failed:
        raise IncompleteError(converter.result)
    return converter.result
