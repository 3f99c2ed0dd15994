"""An installed type's definition, as bags store it."""

import re

from mvsec_bridge.nodes.environment import ros_prefixes
from mvsec_bridge.nodes.message_packages import install_prefix, package_of

# Only a message type begins with a capital.
_FIELD_TYPE = re.compile(r"^[ \t]*(?:(\w+)/)?(?:msg/)?([A-Z]\w*)(?:\[[^]]*\])?[ \t]+\w", re.M)


def definition(type_name: str) -> str:
    """Return its .msg text followed by those of the types that it uses, or none if one has none."""
    prefixes = [*ros_prefixes(), install_prefix()]
    texts, todo = list[str](), [(package_of(type_name), type_name.rpartition("/")[2])]
    for package, name in todo:
        paths = (prefix / "share" / package / "msg" / f"{name}.msg" for prefix in prefixes)
        if (path := next((path for path in paths if path.is_file()), None)) is None:
            return ""
        text = path.read_text(encoding="utf-8", errors="replace")
        texts.append(f"{'=' * 80}\nMSG: {package}/{name}\n{text}" if texts else text)
        used = dict.fromkeys((other or package, kind) for other, kind in _FIELD_TYPE.findall(text))
        todo += [item for item in used if item not in todo]
    return "\n".join(texts)
