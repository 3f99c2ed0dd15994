"""What people and datasets call the columns of a table, and the units that they write there."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping

TIME = "seconds"

STANDARD_GRAVITY = 9.80665
_BRACKETS = re.compile(r"[\[({]([^\])}]*)[\])}]")
# EuRoC names frames, as in w_RS_S_x, and `rostopic echo -p` the path in a message.
_NOISE = re.compile(r"_rs(_[rs])?(?=_)|^(field|pose|imu)([._](pose|transform))*(?=[._])")


def _each(spellings: Mapping[str, float]) -> dict[str, float]:
    return {word: factor for words, factor in spellings.items() for word in words.split()}


# Each unit, as ``squashed`` leaves it, with the factor that takes it to ours.
_TIME_UNITS = _each(
    {
        "s sec secs second seconds": 1,
        "ms msec millis millisec millisecond milliseconds": 1e-3,
        "us usec micros microsec microsecond microseconds": 1e-6,
        "ns nsec nsecs nanos nanosec nanosecond nanoseconds": 1e-9,
    }
)
_LENGTHS = _each({"m meter meters metre metres": 1, "cm": 0.01, "mm": 0.001})
_ACCELERATIONS = _each({"ms2 mss mps2 msec2": 1, "g": STANDARD_GRAVITY})
_ACCELERATIONS["mg"] = STANDARD_GRAVITY / 1000
_RATES = _each({"rads rads1 radsec radps": 1, "degs degs1 degsec degps dps": math.pi / 180})
_PIXELS = _each({"px pix pixel pixels": 1})


def _axes(column: str, stems: str, units: Mapping[str, float], axes: str = "xyz") -> "_Columns":
    return {f"{column}{a}": (f"(?:{stems}){a}|{a}(?:{stems})", units) for a in axes}


_Columns = dict[str, tuple[str, Mapping[str, float]]]
_COLUMNS: _Columns = {
    TIME: ("ts|t|(?:unix|epoch|header)?(?:time|stamp|timestamp)s?|", _TIME_UNITS),
    "file": ("(?:image|img|rgb|depth|file)+(?:name|path)?|name|path", {}),
    "x": ("x|u|col|column|xpos|xcoord", _PIXELS),
    "y": ("y|v|row|ypos|ycoord", _PIXELS),
    "polarity": ("p|pol|polarity|on|sign", {}),
    **_axes("a", "a|(?:lin|linear)?(?:acc|accel|acceleration|accelerometer)", _ACCELERATIONS),
    **_axes("g", "[gw]|omega|gyr|gyro|gyroscope|(?:ang|angular)(?:vel|velocity|rate)", _RATES),
    **_axes("t", "[tp]?|pos|position|trans|translation", _LENGTHS),
    **_axes("q", "q|quat|quaternion|ori|orientation|rot|rotation", {}, "xyzw"),
    **_axes("m", "m|mag|magnetometer", {}),
    "temperature": ("temp|temperature", {}),
    **{name: (f"{name}|{name[0]}{other}", _PIXELS) for name, other in (("fx", "u"), ("fy", "v"))},
    **{name: (f"{name}|[cp]{other}", _PIXELS) for name, other in (("cx", "u"), ("cy", "v"))},
}


def squashed(text: str) -> str:
    """Keep lower-case letters and digits, so that ``m/s²`` and ``m s^-2`` are spelt alike."""
    text = unicodedata.normalize("NFKC", text).lower()
    return re.sub(r"[^a-z0-9\ufffd]", "", text.replace("μ", "u").replace("°", "deg"))


def is_unit(cell: str) -> bool:
    return any(squashed(cell) in units for _, units in _COLUMNS.values())


def identify(cell: str, columns: Iterable[str]) -> tuple[str, str]:
    """Return which of the columns a cell of a heading names, and its unit. Either may be empty."""
    unit = " ".join({squashed(unit): unit for unit in _BRACKETS.findall(cell)}.values())
    name = squashed(_NOISE.sub("", _BRACKETS.sub("", cell).lower()))
    for column in columns if name else ():
        spellings, units = _COLUMNS.get(column, (column, {}))
        if found := re.fullmatch(f"(?:{spellings})(?:(?:in)?({'|'.join(units)}))?", name):
            # Two different units together make an unknown one.
            agrees = not found[1] or units[found[1]] == units.get(squashed(unit))
            return column, unit if agrees else f"{found[1]} {unit}".strip()
    return "", unit


def factor_of(column: str, unit: str) -> float | None:
    """Return what takes a column's values to our unit, or None if the unit is unknown."""
    # Brackets after a polarity or a file hold examples, such as (0/1).
    if not squashed(unit) or column in ("polarity", "file"):
        return 1
    return _COLUMNS.get(column, ("", {}))[1].get(squashed(unit))
