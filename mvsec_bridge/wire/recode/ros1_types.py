"""What a ROS 2 type is in ROS 1, where a subscriber takes only the definition that it knows."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

from mvsec_bridge.wire import types
from mvsec_bridge.wire.faults import MalformedError

if TYPE_CHECKING:
    from rosbags.typesys.store import Typestore

_HEADER = "std_msgs/msg/Header"


def ros1_type(type_name: str) -> str:
    """A look-alike becomes the type that ROS 1's tools know, such as ``dvs_msgs/EventArray``."""
    return types.layout_of(type_name)


@lru_cache(maxsize=256)
def ros2_typestore(type_name: str, ros2_definition: str) -> "Typestore":
    """Return a store of a type and those that it uses. Raises ``MessageError``."""
    from rosbags.typesys import Stores, TypesysError, get_types_from_msg, get_typestore

    store = get_typestore(Stores.EMPTY) if ros2_definition else types.typestore(ros1=False)
    try:
        if ros2_definition:
            found = get_types_from_msg(ros2_definition, type_name)
            store.register({n: fields for n, fields in found.items() if n not in store.fielddefs})
        store.get_msgdef(type_name)
    except (TypesysError, KeyError, SyntaxError, RecursionError):
        raise MalformedError(f"the definition of {type_name} cannot be read") from None
    return store


def ros1_definition(type_name: str, ros2_definition: str) -> str:
    """Return ROS 1's own definition where it has the same fields, or else a translation."""
    from rosbags.typesys import Stores, get_typestore

    if types.kind_of(type_name):
        return types.definition(ros1_type(type_name), ros1=True)
    own, standard = ros2_typestore(type_name, ros2_definition), types.typestore(ros1=True)
    store = get_typestore(Stores.EMPTY)

    def add(name: str) -> None:
        if name in store.fielddefs:
            return
        constants, fields = own.fielddefs[name]
        fields = [(field, _unbounded(node)) for field, node in fields]
        known = standard.fielddefs.get(name)
        if known and (name == _HEADER or _shape(known[1]) == _shape(fields)):
            constants, fields = known
        store.register({name: (constants, fields)})
        for _, (_, detail) in fields:
            used = detail[0][1] if isinstance(detail[0], tuple) else detail
            if isinstance(used, str):
                add(used)

    add(type_name)
    return store.generate_msgdef(type_name, ros_version=1)[0]


def _shape(fields: Any) -> list[Any]:
    """ROS 2 has put the names of fields into lower case."""
    return [(name.lower(), node) for name, node in fields]


def _unbounded(node: Any) -> Any:
    """ROS 1 has no bounds on strings and sequences."""
    from rosbags.interfaces import Nodetype

    kind, detail = node
    if kind == Nodetype.NAME:
        return node
    if kind == Nodetype.BASE:
        return kind, (detail[0], 0)
    return kind, (_unbounded(detail[0]), detail[1] if kind == Nodetype.ARRAY else 0)
