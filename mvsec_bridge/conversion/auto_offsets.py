"""``--time-offsets auto``: converts on trial, measures each run of the clock, and plans again."""

import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mvsec_bridge.dataset.stored import StoredEpisode
from mvsec_bridge.dataset.timing.clocks import stamped_as
from mvsec_bridge.dataset.timing.leads import Chain, Lead
from mvsec_bridge.dataset.timing.lines import measure_lines
from mvsec_bridge.dataset.timing.other_clocks import other_clocks
from mvsec_bridge.episodes.format.manifest import Manifest
from mvsec_bridge.model.drift import with_line
from mvsec_bridge.model.plan import Plan
from mvsec_bridge.model.settings import ns_to_seconds
from mvsec_bridge.model.streams import STREAMS

Trial = Callable[[Path, Plan, Sequence[Plan]], list[Manifest]]
"""Converts into a folder by a plan, or by one for each run of the clock."""

_MOST_TRIALS = 4
_SAME_MOMENT_NS = 5_000_000


def measured_plans(plan: Plan, folder: Path, convert: Trial) -> list[Plan]:
    """Return a plan for each run of the clock. ``folder`` holds one trial at a time."""
    runs: list[_Run] = []
    for _ in range(_MOST_TRIALS):
        manifests = convert(folder, _for_trial(plan), [_for_trial(run.tried) for run in runs])
        runs = runs or [_Run(plan, manifest) for manifest in manifests]
        for run, manifest in zip(runs, manifests, strict=True):
            if not run.is_done:
                run.learn(StoredEpisode(folder, manifest))
        shutil.rmtree(folder)
        if all(run.is_done for run in runs):
            break
    return [run.result() for run in runs]


def _for_trial(plan: Plan) -> Plan:
    """One episode for each run, with every row, and without the cost of depth from lidar."""
    settings = replace(plan.settings, episode_seconds_ns=0, require=(), compensate_motion=False)
    source = None if plan.projects_sweeps else plan.depth_source
    return replace(plan, settings=settings, depth_source=source, keep_raw=False)


class _Run:
    """A driver on quite another clock is first lined up by its start, or else by its end.

    That guess holds only if the motion then bears it out.
    """

    def __init__(self, plan: Plan, first: Manifest) -> None:
        self._start = self._plan = self.tried = replace(plan, drifts=first.plan.drifts)
        self._notes = first.plan.notes
        self._streams = [s for s in STREAMS if s in first.streams and not STREAMS[s].derived]
        self._guesses = [g for g in (other_clocks(first), other_clocks(first, by_end=True)) if g]
        self._guess: Mapping[str, int] = {}
        self._measured: set[str] = set()
        self.is_done = False

    def learn(self, episode: StoredEpisode) -> None:
        if self._guess or not self._guesses:
            chains, span_ns = measure_lines(episode)
            leads, linked = _by_input_stream(chains, episode.manifest)
            if linked & self._guess.keys() or not self._guess:
                unmet = {s: (-ns, 0) for s, ns in self._guess.items() if s not in linked}
                self.tried = _moved(self.tried, unmet, 0)
                self._accept({s: leads[s] for s in leads if s not in unmet}, linked, span_ns)
                return
        self._guess = self._guesses.pop(0) if self._guesses else {}
        self.tried = _moved(self._plan, {s: (ns, 0) for s, ns in self._guess.items()}, 0)

    def _accept(self, leads: Chain, linked: set[str], span_ns: tuple[int, int]) -> None:
        half_ms = max(span_ns[1] - span_ns[0], 1) / 2e6
        changes = {}
        for stream, lead in leads.items():
            if lead.is_off or stream in self._guess:
                growth_ms = lead.growth_ms if lead.drifts else 0
                offset_ns = -round((lead.ms - growth_ms) * 100) * 10_000
                changes[stream] = offset_ns, -round(1e9 * growth_ms / half_ms)
        self._plan = self.tried = _moved(self.tried, changes, span_ns[0])
        is_news = bool(linked - self._measured)
        self._measured |= linked
        self._guess, self._guesses = {}, []
        # A stream that was too far from the one that it is compared with may be within reach now.
        self.is_done = not (changes and is_news and self._unmeasured())

    def _unmeasured(self) -> list[str]:
        timed = (s for s in self._streams if STREAMS[s].kind not in ("triggers", "flow"))
        return [stream for stream in timed if stream not in self._measured]

    def result(self) -> Plan:
        plan, start = self._plan, self._start
        moves = [
            f"{stream}={ns_to_seconds(plan.offset_ns(stream) - start.offset_ns(stream))}"
            + " and its drift" * (plan.drift(stream) != start.drift(stream))
            for stream in self._streams
            if (plan.offset_ns(stream), plan.drift(stream))
            != (start.offset_ns(stream), start.drift(stream))
        ]
        notes = [f"Measured time offsets: {', '.join(moves) or 'none is needed'}."]
        notes = notes if moves or self._measured else []
        if unmeasured := self._unmeasured():
            notes.append(f"No time offset could be measured for {', '.join(unmeasured)}.")
        return replace(plan, notes=(*self._notes, *notes))


def _by_input_stream(chains: list[Chain], manifest: Manifest) -> tuple[Chain, set[str]]:
    """Return all leads, and the streams that are timed against the rest of the rig.

    A camera's events fit its own pictures on any clock, so such a chain links it to nothing.
    """
    named = [
        {name: lead for stream, lead in chain.items() for name in stamped_as(stream, manifest)}
        for chain in chains
    ]
    main, *others = sorted(named, key=lambda chain: (-_drivers(chain), -len(chain))) or [{}]
    leads = _with_drivers(main, manifest)
    timed = manifest.streams.keys() & STREAMS.keys()
    linked = set(leads) if _drivers(main) > 1 or _drivers(timed) == 1 else set()
    for chain in others:
        for stream, lead in chain.items():
            if stream not in main and lead.is_off:
                leads[stream] = lead.plus(leads.get(stream, Lead(0)))
    return leads, linked


def _drivers(streams: Iterable[str]) -> int:
    return len({STREAMS[stream].clock for stream in streams})


def _with_drivers(own: Chain, manifest: Manifest) -> Chain:
    """A stream that was not measured follows its driver, if all of that driver's agree."""
    inherited: Chain = {}
    for stream in manifest.streams.keys() & STREAMS.keys() - own.keys():
        about = STREAMS[stream]
        driver = {own[s] for s in own if STREAMS[s].clock == about.clock and not _is_depth(s)}
        if len(driver) == 1 and not about.derived:
            lead = driver.pop()
            if not _is_depth(stream) or _joins_depth(stream, lead, own, manifest):
                inherited[stream] = lead
    return own | inherited


def _is_depth(stream: str) -> bool:
    return STREAMS[stream].kind == "depth"


def _joins_depth(stream: str, lead: Lead, own: Chain, manifest: Manifest) -> bool:
    """Depth is often made from a lidar, and not by the driver. Both sides' maps start together."""

    def start_ns(name: str, late: Lead) -> int:
        return (manifest.streams[name].first_ns or 0) - round(1e6 * (late.ms - late.growth_ms))

    starts_ns = (start_ns(name, own[name]) for name in filter(_is_depth, own))
    return any(abs(start_ns(stream, lead) - t_ns) < _SAME_MOMENT_NS for t_ns in starts_ns)


def _moved(plan: Plan, changes: Mapping[str, tuple[int, int]], start_ns: int) -> Plan:
    """Add to each stream an offset, and a rate in parts per billion that counts from a stamp."""
    offsets_ns = {stream: plan.offset_ns(stream) + ns for stream, (ns, _) in changes.items()}
    drifts = {s: with_line(plan.drift(s), ns, start_ns, ppb) for s, (ns, ppb) in changes.items()}
    is_paired = changes.keys().isdisjoint(("image_left", "depth_left"))
    return replace(
        plan,
        time_offsets_ns=plan.time_offsets_ns | offsets_ns,
        user_time_offsets_ns=plan.user_time_offsets_ns | offsets_ns,
        drifts=plan.drifts | {stream: drift for stream, drift in drifts.items() if drift},
        depth_ns_by_image_ns=plan.depth_ns_by_image_ns if is_paired else None,
    )
