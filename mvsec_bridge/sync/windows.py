"""Half-open event windows."""

from collections.abc import Sequence

import numpy as np

from mvsec_bridge.model.samples import Events


def in_time_order(events: Events) -> Events:
    """Return the events stably sorted by time, without copying if they already are."""
    if events.is_sorted:
        return events
    return events[np.argsort(events.t_ns, kind="stable")]


def cut_window(packets: Sequence[Events], start_ns: int | None, end_ns: int) -> Events:
    """Return the events in ``[start_ns, end_ns)``, sorted, from packets in any order."""
    parts = []
    for packet in map(in_time_order, packets):
        first = 0 if start_ns is None else np.searchsorted(packet.t_ns, start_ns)
        parts.append(packet[first : np.searchsorted(packet.t_ns, end_ns)])
    return in_time_order(Events.concatenate(parts))
