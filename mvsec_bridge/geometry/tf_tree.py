"""Poses of a camera's optical frame, composed from a tree of TF transforms."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from mvsec_bridge.model.samples import Array, Poses
from mvsec_bridge.sync.poses import PoseTrack, from_matrices, is_valid, to_matrices

# How long a link may take to appear at first, or to move for the first time.
_PATIENCE_NS = 1_000_000_000
_KEPT_NS = 10_000_000_000
_MOST_LINKS = 1000


@dataclass(eq=False)
class _Link:
    """One frame's poses in its parent.

    ROS 1 repeats fixed transforms on /tf, slowly, so a link is fixed until it first changes.
    """

    parent: str
    first: Array
    first_ns: int
    static: bool
    changed_ns: int | None = None
    parts: deque[Poses] = field(default_factory=deque)

    @property
    def last_ns(self) -> int:
        return int(self.parts[-1].t_ns.max())

    def add(self, poses: Poses) -> None:
        if self.changed_ns is None and (changed := (poses.values != self.first).any(axis=1)).any():
            self.changed_ns = int(poses.t_ns[changed.argmax()])
        self.parts.append(poses)
        while abs(self.parts[0].t_ns[-1] - poses.t_ns[0]) > _KEPT_NS and len(self.parts) > 1:
            self.parts.popleft()

    def track(self, after_ns: int, max_gap_ns: int) -> PoseTrack:
        """Return the poses that the times from ``after_ns`` on depend on, and forget the others."""
        while len(self.parts) > 1 and self.parts[1].t_ns[-1] < after_ns:
            self.parts.popleft()
        t_ns = np.concatenate([part.t_ns for part in self.parts])
        return PoseTrack(t_ns, np.concatenate([part.values for part in self.parts]), max_gap_ns)


class TfTree:
    """Frames are named with or without a leading slash, as in tf2."""

    def __init__(self, max_gap_ns: int, max_lag_ns: int = _PATIENCE_NS) -> None:
        """``max_lag_ns`` is how far a moving link may trail the others."""
        self._max_gap_ns, self._max_lag_ns = max_gap_ns, max_lag_ns
        self._links: dict[str, _Link] = {}
        self._world: str | None = None
        self._body: _Link | None = None
        self._taken_ns = -(2**63)

    def add(self, poses: Poses, static: bool) -> None:
        child, parent = poses.child_frame_id.lstrip("/"), poses.frame_id.lstrip("/")
        poses = poses[is_valid(poses.values)]
        link = self._links.get(child)
        if not len(poses) or (link is None and len(self._links) == _MOST_LINKS):
            return
        if static:
            self._links[child] = _Link(parent, poses.values[-1], -(2**63), static)
            return
        if link is None:
            link = self._links[child] = _Link(parent, poses.values[0], int(poses.t_ns[0]), static)
        if link.parent == parent and not link.static:  # A frame keeps its first parent.
            link.add(poses)

    def frames_from(self, frame: str) -> list[str]:
        """Return a frame and those above it."""
        return [frame.lstrip("/"), *(link.parent for link in self._chain(frame))]

    def take_poses(self, optical_frame: str, final: bool = False) -> Poses | None:
        """Return the poses that are new since the last call. ``final`` waits for no more.

        There is one for each stamp of the body, which is the lowest link that moves, and one for
        each change of another link. A chain in which nothing moves does not reach a world.
        """
        chain = self._chain(optical_frame)
        if self._body is None:
            self._find_world(chain, final)
            chain = self._chain(optical_frame)
        if self._body is None or self._body not in chain:
            return None
        tracks = {
            link: link.track(self._taken_ns, self._max_gap_ns)
            for link in chain
            if link.changed_ns is not None
        }
        until_ns = body_ns = self._body.last_ns
        if not final:
            until_ns = min(
                max(link.last_ns, body_ns - (self._max_lag_ns if link in tracks else _PATIENCE_NS))
                for link in chain
                if not link.static
            )
        changes_ns = [
            track.t_ns[1:][np.diff(track.values, axis=0).any(axis=1)] for track in tracks.values()
        ]
        t_ns = np.unique(np.concatenate([tracks[self._body].t_ns, *changes_ns]))
        t_ns = t_ns[(t_ns > self._taken_ns) & (t_ns <= until_ns)]
        self._taken_ns = max(self._taken_ns, until_ns)

        T_world_optical = np.eye(4)
        for link in chain:
            T = _matrix(link)
            if link is self._body:
                T = tracks[link].at(t_ns)
            elif link.changed_ns is not None:
                T = np.where((t_ns < link.changed_ns)[:, None, None], T, tracks[link].at(t_ns))
            T_world_optical = T @ T_world_optical
        known = np.isfinite(T_world_optical).all(axis=(1, 2))
        if not known.any():
            return None
        values = from_matrices(T_world_optical[known])
        return Poses(t_ns[known], values, chain[-1].parent, optical_frame)

    def _find_world(self, chain: list[_Link], final: bool) -> None:
        """Settle on the top of the chain for good, so that all poses share one world."""
        body = next((link for link in chain if link.changed_ns is not None), None)
        if body is None or not (final or body.last_ns > body.first_ns + _PATIENCE_NS):
            return
        self._body = body
        for link in chain[chain.index(body) :]:
            if link.first_ns > body.first_ns + _PATIENCE_NS:
                break
            self._world = link.parent

    def _chain(self, frame: str) -> list[_Link]:
        """Return the links from a frame upwards. A loop ends it."""
        frame = frame.lstrip("/")
        chain: dict[str, _Link] = {}
        while frame in self._links and frame not in chain:
            chain[frame] = self._links[frame]
            frame = chain[frame].parent
            if frame == self._world:
                break
        return list(chain.values())


def _matrix(link: _Link) -> Array:
    return to_matrices(link.first[None])[0]
