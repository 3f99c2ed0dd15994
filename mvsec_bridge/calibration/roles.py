"""Which camera of a chain is which camera of a recording. Every dialect's chain comes here."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from posixpath import dirname

import numpy as np

from mvsec_bridge.geometry.rectification import make_calibration
from mvsec_bridge.model.calibration import Calibration, Chain
from mvsec_bridge.model.errors import CalibrationError
from mvsec_bridge.model.samples import Array
from mvsec_bridge.model.streams import CAMERAS, PAIRS, SECOND_PAIR, SIDES

Roles = dict[str, int]
"""The number, within its chain, of each role's camera."""

_EVENT_CAMERA = re.compile("davis|dvs|dvx|event|prophesee|metavision")
_COLOUR_CAMERA = re.compile("rgb|colou?r")
# A DAVIS's events and frames may be calibrated as two cameras, which then stand this near.
_SAME_SENSOR_M = 0.005


@dataclass(frozen=True)
class Seen:
    """What a recording tells of its cameras."""

    topics: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The topics of each role that it has, with the events first."""
    unread: Collection[str] = ()
    """Its other topics."""
    sizes: Callable[[], Mapping[str, tuple[int, int]]] = dict
    """Gives each role's width and height, where known. This takes a look into the recording."""


def assign_roles(chain: Chain, seen: Seen) -> Roles:
    """Decide by topic, then by namespace, then by resolution, then by order."""
    topics = [_plain(link.topic) for link in chain.cameras]
    usual = _usual_roles(topics)
    roles = _by_topic(chain, topics, seen)
    for pair in PAIRS:
        for known, other in (pair, pair[::-1]):
            if known in roles and other not in roles:
                partners = _partners(topics, roles[known]) - {*roles.values()}
                roles |= {other: partners.pop()} if len(partners) == 1 else {}

    unread = set(map(_plain, seen.unread))
    free = [n for n, topic in enumerate(topics) if n not in roles.values() and topic not in unread]
    waiting = [role for role in CAMERAS if role in seen.topics and role not in roles]
    roles |= _by_size_and_order(chain, waiting, free, usual, seen)

    # The rest are not in the recording, or not yet. A main camera of another size keeps its usual
    # place, so that the mismatch is named.
    for role, number in usual.items():
        is_open = role not in seen.topics or (role in SIDES and number in free)
        if is_open and role not in roles and number not in roles.values():
            roles[role] = number
    rest = [number for number in usual.values() if number not in roles.values()]
    spare = [role for role in SECOND_PAIR if role not in roles and role not in seen.topics]
    return roles | dict(zip(spare, rest, strict=False))


def calibration_of(chain: Chain, roles: Roles | None = None) -> Calibration:
    """Place the cameras from the left one. Without ``roles``, the chain alone decides them."""
    roles = assign_roles(chain, Seen()) if roles is None else roles
    T_left_first = chain.cameras[roles["left"]].T_cam_first if "left" in roles else None

    def from_left(T: Array | None) -> Array | None:
        return None if T is None or T_left_first is None else T @ np.linalg.inv(T_left_first)

    links = {role: chain.cameras[number] for role, number in roles.items()}
    cameras = {r: replace(k.camera, T_cam_left=from_left(k.T_cam_first)) for r, k in links.items()}
    lidar = chain.T_first_lidar
    T_left_lidar = None if lidar is None or T_left_first is None else T_left_first @ lidar
    return replace(make_calibration(cameras, T_left_lidar, chain.origin), chain=chain)


def _plain(topic: str) -> str:
    return re.sub("/compressed$", "", topic.strip().strip("/").lower())


def _by_topic(chain: Chain, topics: Sequence[str], seen: Seen) -> Roles:
    own = {role: list(map(_plain, names)) for role, names in seen.topics.items()}
    roles: Roles = {}
    for role, names in own.items():
        if named := [topics.index(name) for name in names if topics.count(name) == 1]:
            # Frames that were mapped to an event camera must not bring it their own lens.
            beside = [n for n, topic in enumerate(topics) if _is_beside(topic, names[0])]
            _check_one_sensor(chain, role, named if beside[1:] else beside + named)
            roles[role] = named[0]
    # A namespace tells only if it holds one open role and one free camera.
    meetings = [
        (role, number)
        for role, names in own.items()
        for number, topic in enumerate(topics)
        if role not in roles and number not in roles.values()
        if any(_is_beside(topic, name) for name in names)
    ]
    for role, number in meetings:
        if sum(role == other or number == n for other, n in meetings) == 1:
            roles[role] = number
    return roles


def _is_beside(rostopic: str, topic: str) -> bool:
    return bool(dirname(topic)) and dirname(topic) in (rostopic, dirname(rostopic))


def _check_one_sensor(chain: Chain, role: str, numbers: Sequence[int]) -> None:
    first, *others = (chain.cameras[number] for number in numbers)
    for other in others:
        if first.T_cam_first is None or other.T_cam_first is None:
            continue
        T_other_first = other.T_cam_first @ np.linalg.inv(first.T_cam_first)
        if np.linalg.norm(T_other_first[:3, 3]) > _SAME_SENSOR_M:
            raise CalibrationError(
                f"The calibration has {first.topic} and {other.topic} as two cameras, but both "
                f"feed the {role} one. Map another sensor's frames with --topics image_vi_left=…, "
                "or correct rostopic."
            )


def _by_size_and_order(
    chain: Chain, waiting: Sequence[str], free: Sequence[int], usual: Roles, seen: Seen
) -> Roles:
    if not waiting or not free:
        return {}
    sizes = {n: (chain.cameras[n].camera.width, chain.cameras[n].camera.height) for n in free}
    is_plain = len({*sizes.values()}) == 1 and all(usual.get(r) in free for r in waiting)
    seen_sizes = {} if is_plain else seen.sizes()
    groups: dict[tuple[int, ...], list[str]] = {}
    for role in waiting:
        fitting = tuple(n for n in free if seen_sizes.get(role, sizes[n]) == sizes[n])
        groups.setdefault(fitting, []).append(role)
    roles: Roles = {}
    # Roles of unknown size come last, and take what is left.
    for fitting, group in sorted(groups.items(), key=lambda item: len(item[0])):
        numbers = [number for number in fitting if number not in roles.values()]
        in_order = {role: usual[role] for role in group if usual.get(role) in numbers}
        pair = next((pair for pair in PAIRS if {*group} <= {*pair}), None)
        if list(in_order) == group[: len(numbers)]:
            roles |= in_order
        elif pair and len(numbers) <= 2:
            numbers.sort(key=lambda number: "right" in chain.cameras[number].topic.lower())
            roles |= dict(zip(pair if numbers[1:] else group, numbers, strict=False))
        else:
            labels = ", ".join(chain.cameras[number].label for number in numbers)
            names = ", ".join(seen.topics[role][0] for role in group)
            raise CalibrationError(
                f"Which of the calibration's {labels} is the camera of {names}? "
                "Give each camera its topic as rostopic."
            )
    return roles


def _rig_of(topic: str) -> tuple[str, str] | None:
    """Return a topic's side, and its namespace without that word, which a pair has in common."""
    parts = re.split("(left|right)", topic, maxsplit=1)
    return (parts[1], f"{parts[0]}*{dirname(parts[2])}") if parts[1:] else None


def _partners(topics: Sequence[str], number: int) -> set[int]:
    if (own := _rig_of(topics[number])) is None:
        return set()
    wanted = SIDES[own[0] == "left"], own[1]
    return {n for n, topic in enumerate(topics) if _rig_of(topic) == wanted}


def _usual_roles(topics: Sequence[str]) -> Roles:
    """Pair the cameras whose topics differ in left and right, or else go by their order."""
    events = [n for n, topic in enumerate(topics) if _EVENT_CAMERA.search(topic)]
    pairs: dict[str, Roles] = {}
    # The event cameras are the main pair, wherever they stand in the chain.
    for number in sorted(range(len(topics)), key=lambda number: number not in events):
        if sided := _rig_of(topics[number]):
            pairs.setdefault(sided[1], {})[sided[0]] = number
    main = next(iter(pairs.values()), {})
    if "left" in main and (main["left"] in events or not events):
        named = {
            names[side == "right"]: number
            for names, pair in zip(PAIRS, pairs.values(), strict=False)
            for side, number in pair.items()
        }
    else:
        named = dict(zip(SIDES, events, strict=False))
    others = [number for number in range(len(topics)) if number not in named.values()]
    colour = events and all(_COLOUR_CAMERA.search(topics[number]) for number in others)
    open_roles = [role for role in (SECOND_PAIR if colour else CAMERAS) if role not in named]
    return named | dict(zip(open_roles, others, strict=False))
