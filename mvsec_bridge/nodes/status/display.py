"""The statuses on stderr: a live table in a terminal, and elsewhere a line every few seconds."""

import logging
import os
import queue
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import Any

from mvsec_bridge.model.names import printable
from mvsec_bridge.model.streams import STREAMS
from mvsec_bridge.nodes.status.statuses import Level, Status, Statuses, duration_text

_LINE_S = 5.0
_CLOSE_S = 2.0
_HEAD_LINES = 4
_STYLES = {Level.OK: "green", Level.WARN: "yellow", Level.ERROR: "bold red"}


class Display:
    """It prints on a thread of its own, as a terminal that hangs must not hold up a recording."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Statuses | str | None] = queue.SimpleQueue()
        self._is_started = False

    def start(self, ready: str) -> None:
        """Print a line on stdout, and from then on the statuses below it."""
        print(ready, flush=True)
        self._is_started = True

    def show(self, statuses: Statuses) -> None:
        if self._is_started and self._queue.empty():
            self._queue.put(statuses)

    def write(self, text: str) -> None:
        """With ``flush``, this makes it the log's stream, whose lines stay above the table."""
        self._queue.put(text)

    def flush(self) -> None:
        pass

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._run, name="display", daemon=True)
        with ExitStack() as stack:
            thread.start()
            stack.callback(thread.join, _CLOSE_S)
            stack.callback(self._queue.put, None)
            for handler in logging.getLogger("mvsec_bridge").handlers:
                if isinstance(handler, logging.StreamHandler) and handler.stream is sys.stderr:
                    stack.callback(handler.setStream, handler.setStream(self))
            yield

    def _run(self) -> None:
        # A terminal that has gone is no reason to stop recording.
        with suppress(OSError):
            if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and _is_in_foreground():
                self._draw_tables()
            else:
                self._print_lines()

    def _print_lines(self) -> None:
        due_s = time.monotonic() + _LINE_S
        while (item := self._queue.get()) is not None:
            if isinstance(item, str):
                print(item, end="", file=sys.stderr, flush=True)
            elif time.monotonic() >= due_s:
                due_s = time.monotonic() + _LINE_S
                print(printable(status_line(item)) + "\n", end="", file=sys.stderr, flush=True)

    def _draw_tables(self) -> None:
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        options: dict[str, Any] = {"redirect_stdout": False, "redirect_stderr": False}
        with Live(console=console, auto_refresh=False, transient=True, **options) as live:
            while (item := self._queue.get()) is not None:
                if isinstance(item, str):
                    console.print(item, end="", soft_wrap=True)
                else:
                    live.update(status_table(item, console.height), refresh=True)


def _is_in_foreground() -> bool:
    with suppress(OSError):
        return os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    return False


def status_line(statuses: Statuses) -> str:
    rates = ", ".join(f"{name} {_rate(status)}" for name, status in _rows(statuses))
    faults = [
        f"{name}: {status.message}" for name, status in statuses.by_name().items() if status.level
    ]
    parts = [_title(statuses), *_figures(statuses), rates, " ".join(faults)]
    return " | ".join(filter(None, parts))


def status_table(statuses: Statuses, height: int) -> Any:
    from rich.console import Group
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in ("stream", "rate", "total", "dropped"):
        table.add_column(heading, justify="left" if heading == "stream" else "right", no_wrap=True)
    table.add_column("")
    rows = _rows(statuses)
    if len(rows) + _HEAD_LINES > height:
        # The terminal cuts off the end, which must not be where a fault is.
        rows.sort(key=lambda row: not _is_faulty(row[1]))
    for name, status in rows:
        values = status.values
        total = values.get("events", values.get("received", values.get("frames")))
        drops = Text(f"{values['drops']:,}", "bold red") if values.get("drops") else ""
        verdict = Text(printable(status.message), _STYLES[status.level])
        table.add_row(name, _rate(status), f"{total:,}", drops, verdict)
    worst = max(status.level for status in statuses.by_name().values())
    title = Text(f" {_title(statuses)} ", f"reverse {_STYLES[worst]}")
    lines = [Text.assemble(title, " ", " | ".join(_figures(statuses)))]
    if statuses.state.level:
        lines.append(Text(statuses.state.message, _STYLES[statuses.state.level]))
    return Group("", *lines, table)


def _rows(statuses: Statuses) -> list[tuple[str, Status]]:
    """CameraInfo and static transforms are needed only once, so their rates say nothing."""
    return [
        (name, status)
        for name, status in {"frames": statuses.frames, **statuses.streams}.items()
        if _is_faulty(status) or not (name in STREAMS and STREAMS[name].latched)
    ]


def _is_faulty(status: Status) -> bool:
    return bool(status.level or status.values.get("drops"))


def _title(statuses: Statuses) -> str:
    values = statuses.state.values
    return f"{values['state'].capitalize()} {timedelta(seconds=values['elapsed_s'])}"


def _figures(statuses: Statuses) -> list[str]:
    values = statuses.state.values
    figures = [f"{values['drops']:,} dropped", f"backlog {values['backlog_s']:.1f} s"]
    if "free_gb" in values:
        left = f", {duration_text(values['time_left_s'])} left" if "time_left_s" in values else ""
        figures += [f"{values['mb_per_s']:.1f} MB/s", f"{values['free_gb']:,.1f} GB free{left}"]
    return figures


def _rate(status: Status) -> str:
    if (events := status.values.get("events_per_s")) is None:
        rate_hz = status.values["rate_hz"]
        return f"{rate_hz:,.0f} Hz" if rate_hz >= 10 else f"{rate_hz:.1f} Hz"
    return f"{events / 1e6:.2f} M ev/s" if events >= 100_000 else f"{events:,} ev/s"
