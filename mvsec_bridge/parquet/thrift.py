"""As much of Thrift's compact protocol as the headers and footer of a Parquet file need."""

from typing import NamedTuple


class Value(NamedTuple):
    """A type code and the encoded bytes."""

    code: int
    data: bytes


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def zigzag(number: int) -> bytes:
    return varint(number << 1 ^ number >> 63)


def i32(number: int) -> Value:
    return Value(5, zigzag(number))


def i64(number: int) -> Value:
    return Value(6, zigzag(number))


def binary(data: bytes) -> Value:
    return Value(8, varint(len(data)) + data)


STRUCT = 12


def list_of(items: list[Value]) -> Value:
    """Encode a list that is not empty."""
    head = bytes([min(len(items), 15) << 4 | items[0].code])
    size = varint(len(items)) if len(items) >= 15 else b""
    return Value(9, b"".join([head, size, *(item.data for item in items)]))


def fields(values: dict[int, Value], previous: int = 0) -> bytes:
    """Encode fields by their ids, which rise from ``previous`` in steps of at most 15."""
    encoded = bytearray()
    for field_id, (code, data) in values.items():
        encoded.append(field_id - previous << 4 | code)
        encoded += data
        previous = field_id
    return bytes(encoded)


def struct(values: dict[int, Value]) -> Value:
    return Value(STRUCT, fields(values) + b"\0")
