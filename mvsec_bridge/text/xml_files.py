"""The one XML reader, for DV's calibrations and the header of its recordings."""

from xml.etree import ElementTree

from mvsec_bridge.model.errors import InputError
from mvsec_bridge.model.limits import MAX_YAML_BYTES


def parse_xml(text: str, name: str) -> ElementTree.Element:
    """Entities are refused, as they can multiply a small file."""
    if len(text) > MAX_YAML_BYTES or "<!DOCTYPE" in text:
        raise InputError(
            f"{name} has a DOCTYPE, or is over the limit of {MAX_YAML_BYTES} bytes of XML. "
            "Check that it is the right file."
        )
    try:
        return ElementTree.fromstring(text.strip())
    except ElementTree.ParseError as error:
        raise InputError(f"{name}: not valid XML ({error}). Correct the file.") from error
