"""AEDAT4 and Prophesee RAW files, written from their specifications and without the package."""

import struct

import lz4.frame
import numpy as np
import zstandard

_EVENT = np.dtype({"names": [*"txyp"], "formats": ["<i8", "<i2", "<i2", "?"], "itemsize": 16})
_PACK = {0: bytes, 1: lz4.frame.compress, 3: zstandard.compress}
_NAMES = {"EVTS": "events", "FRME": "frames", "IMUS": "imu", "TRIG": "triggers", "BBOX": "boxes"}


def _table(out, fields):
    """Append a table. A field is packed bytes, None if absent, an array, or a list of tables."""
    sizes = [0 if f is None else 8 for f in fields]
    places = [size and 8 + sum(sizes[:n]) for n, size in enumerate(sizes)]
    vtable = len(out)
    out += struct.pack(f"<{2 + len(fields)}H", 4 + 2 * len(fields), 8 + sum(sizes), *places)
    out += bytes(-len(out) % 8)
    start = len(out)
    out += struct.pack("<i4x", start - vtable) + bytes(sum(sizes))
    for field, place in zip(fields, places, strict=True):
        at = start + place
        if isinstance(field, bytes):
            out[at : at + len(field)] = field
        elif field is not None:
            out += bytes((4 - len(out)) % 8)
            struct.pack_into("<I", out, at, len(out) - at)
            out += struct.pack("<I", len(field))
            first = len(out)
            out += bytes(4 * len(field)) if isinstance(field, list) else field.tobytes() + b"\0\0"
            out += bytes(len(out) % 2)
            for n, inner in enumerate(field if isinstance(field, list) else ()):
                struct.pack_into("<I", out, first + 4 * n, _table(out, inner) - first - 4 * n)
    return start


def flatbuffer(identifier, fields):
    out = bytearray(bytes(8) + identifier.encode())
    root = _table(out, fields)
    struct.pack_into("<II", out, 0, len(out) - 4, root - 4)
    return bytes(out)


def _q(value):
    return struct.pack("<q", value)


def event_packet(t_us, x, y, p):
    rows = np.zeros(len(t_us), _EVENT)
    rows["t"], rows["x"], rows["y"], rows["p"] = t_us, x, y, p
    return flatbuffer("EVTS", [rows]), len(rows), t_us[0], t_us[-1]


def frame_packet(t_us, pixels, left=0, top=0):
    code = {1: 0, 3: 16, 4: 24}[pixels[0, 0].size]
    place = (struct.pack("<h", n) for n in (pixels.shape[1], pixels.shape[0], left, top))
    fields = [_q(t_us), *[None] * 4, bytes([code]), *place, pixels.ravel()]
    return flatbuffer("FRME", fields), 1, t_us, t_us


def imu_packet(t_us, values):
    """``values`` are in g and degrees a second. FlatBuffers leave zeros out."""
    rows = [
        [_q(t), None, *(struct.pack("<f", value) if value else None for value in row)]
        for t, row in zip(t_us, values, strict=True)
    ]
    return flatbuffer("IMUS", [rows]), len(rows), t_us[0], t_us[-1]


def trigger_packet(t_us, kinds):
    rows = [[_q(t), bytes([kind])] for t, kind in zip(t_us, kinds, strict=True)]
    return flatbuffer("TRIG", [rows]), len(rows), t_us[0], t_us[-1]


def write_aedat4(path, outputs, packets, codec=1, index=True, size=(64, 48)):
    """``outputs`` holds (source, type, module), and ``packets`` (output, packet).

    Return where each packet begins.
    """
    nodes = "".join(
        f'<node name="{n}" path="/outInfo/{n}/"><attr key="typeIdentifier" type="string">{type_}'
        f'</attr><attr key="originalOutputName" type="string">{_NAMES[type_]}</attr>'
        f'<attr key="originalModuleName" type="string">{module}</attr>'
        f'<node name="info" path="/outInfo/{n}/info/"><attr key="sizeX" type="int">{size[0]}</attr>'
        f'<attr key="sizeY" type="int">{size[1]}</attr>'
        f'<attr key="source" type="string">{source}</attr></node></node>'
        for n, (source, type_, module) in enumerate(outputs)
    )
    text = f'<dv version="2.0"><node name="outInfo" path="/outInfo/">{nodes}</node></dv>'

    def header(index_at):
        fields = [struct.pack("<i", codec), _q(index_at), np.frombuffer(text.encode(), "u1")]
        return b"#!AER-DAT4.0\r\n" + flatbuffer("IOHE", fields)

    rows, starts = [], []
    with path.open("wb") as file:
        file.write(header(-1))
        for number, (data, *facts) in packets:
            packed = _PACK[codec](data)
            starts.append(file.tell())
            head = struct.pack("<ii", number, len(packed))
            rows.append([_q(file.tell() + 8), head, *map(_q, facts)])
            file.write(head + packed)
        if index:
            index_at = file.tell()
            file.write(_PACK[codec](flatbuffer("FTAB", [rows])))
            file.seek(0)
            file.write(header(index_at))
    return starts


def write_raw(path, version, events, triggers=(), header="% geometry 640x480\n% end\n"):
    """``events`` holds (t in µs, x, y, p), and ``triggers`` (t, id, edge)."""
    words, high = [], None
    shift, bits = (6, 28) if version == 2 else (12, 12)
    for t, *rest in sorted([*events, *triggers], key=lambda row: row[0]):
        # Sensors send the high time even while nothing happens.
        while high != t >> shift:
            high = t >> shift if high is None or version == 2 else high + 1
            words.append(8 << bits | high % 2**bits)
        if version == 2 and len(rest) == 3:
            words.append(rest[2] << 28 | t % 64 << 22 | rest[0] << 11 | rest[1])
        elif version == 2:
            words.append(10 << 28 | t % 64 << 22 | rest[0] << 8 | rest[1])
        elif len(rest) == 3:
            words += [6 << 12 | t % 4096, rest[1], 2 << 12 | rest[2] << 11 | rest[0]]
        else:
            words += [6 << 12 | t % 4096, 10 << 12 | rest[0] << 8 | rest[1]]
    data = np.array(words, "<u4" if version == 2 else "<u2").tobytes()
    path.write_bytes(f"% evt {version}.0\n{header}".encode() + data)
    return path
