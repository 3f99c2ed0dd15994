"""What a real rig adds to the truth: noise, bias, hot pixels, and clocks that are off."""

from dataclasses import replace
from typing import Any

import numpy as np

from mvsec_bridge.model.samples import Array, Cloud, Events, Image, Imu, Poses, Snapshot, Timed
from mvsec_bridge.simulator.options import ALL_STREAMS, Options
from mvsec_bridge.simulator.truth import START_NS
from mvsec_bridge.sync.windows import in_time_order

_HOT_PERIOD_NS = 1_000_000
# In SI units, a MEMS accelerometer's errors are about ten times its gyro's.
_IMU_SCALES = np.array([10, 10, 10, 1, 1, 1])


class Clock:
    """One stream's clock. It drifts in whole microseconds, from the start of the recording."""

    def __init__(self, options: Options, stream: str) -> None:
        self.offset_ns = options.time_offsets_ns.get(stream, 0)
        self._drift = options.time_drifts_ppm.get(stream, 0) / 1e6

    def stamp_ns(self, true_ns: Any) -> Any:
        return true_ns + self.offset_ns + _drifted_ns(true_ns, self._drift)

    def true_ns(self, stamp_ns: int) -> int:
        stamp_ns -= self.offset_ns
        return int(stamp_ns - _drifted_ns(stamp_ns, self._drift / (1 + self._drift)))

    def stamped(self, sample: Timed) -> Timed:
        if isinstance(sample, Snapshot):
            return replace(sample, stamp_ns=int(self.stamp_ns(sample.stamp_ns)))
        return replace(sample, t_ns=self.stamp_ns(sample.t_ns))


def _drifted_ns(t_ns: Any, drift: float) -> Any:
    return np.rint((t_ns - START_NS) * drift / 1000).astype(np.int64) * 1000 if drift else 0


class Sensor:
    """One stream's noise. Give it the stream's samples in order."""

    def __init__(self, options: Options, stream: str) -> None:
        self._noise = options.noise
        self._random = np.random.default_rng([options.seed, 4, ALL_STREAMS.index(stream)])
        self._bias = self._random.normal(0, self._noise.imu_bias, 6)
        self._hot = self._random.random((3, self._noise.hot_pixels))

    def measured(self, sample: Timed) -> Timed:
        noise, normal = self._noise, self._random.normal
        match sample:
            case Image(pixels=pixels) if noise.image_noise and pixels.dtype == np.uint8:
                grain = self._random.standard_normal(pixels.shape, np.float32) * noise.image_noise
                return replace(sample, pixels=np.rint(pixels + grain).clip(0, 255).astype(np.uint8))
            case Imu(values=values) if noise.imu_noise or noise.imu_bias:
                errors = self._bias + normal(0, noise.imu_noise, values.shape)
                return replace(sample, values=values + errors * _IMU_SCALES)
            case Poses(values=values) if noise.pose_jitter:
                # A quaternion's parts change by half the angle.
                values = values + normal(0, noise.pose_jitter, values.shape) / [1, 1, 1, 2, 2, 2, 2]
                values[:, 3:] /= np.linalg.norm(values[:, 3:], axis=1, keepdims=True)
                return replace(sample, values=values)
            case Cloud() if noise.range_noise:
                points = sample.points.copy()
                range_m = np.sqrt(sum(points[axis] ** 2 for axis in "xyz"))
                scale = 1 + normal(0, noise.range_noise, len(points)) / range_m
                for axis in "xyz":
                    points[axis] *= scale
                return replace(sample, points=points)
        return sample

    def with_hot_pixels(self, events: Events, start_ns: int, end_ns: int) -> Events:
        """Add those in ``[start_ns, end_ns)``. Each fires once a millisecond."""
        if not self._noise.hot_pixels:
            return events
        x, y, phase_us = (self._hot * [[events.width], [events.height], [1000]]).astype(np.uint16)
        ticks_ns = np.arange(start_ns - start_ns % _HOT_PERIOD_NS, end_ns, _HOT_PERIOD_NS)
        t_ns: Array = (ticks_ns[:, None] + 1000 * phase_us.astype(np.int64)).ravel()
        hot = Events(
            t_ns, np.resize(x, len(t_ns)), np.resize(y, len(t_ns)), np.ones(len(t_ns), bool)
        )
        return in_time_order(
            Events.concatenate([events, hot[(t_ns >= start_ns) & (t_ns < end_ns)]])
        )
