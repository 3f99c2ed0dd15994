import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from mvsec_bridge.sync.poses import PoseTrack, from_matrices, to_matrices

MS = 1_000_000
EPOCH_NS = 1_504_645_177_000_000_000


def random_poses(count, seed=0):
    generator = np.random.default_rng(seed)
    quaternions = Rotation.from_quat(generator.normal(size=(count, 4))).as_quat()
    return np.hstack([generator.normal(size=(count, 3)), quaternions])


def test_matrices_equal_scipys_both_ways_also_at_half_turns():
    values = random_poses(200)
    values[:4, 3:] = np.eye(4)
    matrices = to_matrices(values)
    np.testing.assert_allclose(
        matrices[:, :3, :3], Rotation.from_quat(values[:, 3:]).as_matrix(), atol=1e-14
    )
    np.testing.assert_array_equal(matrices[:, :3, 3], values[:, :3])
    np.testing.assert_allclose(to_matrices(from_matrices(matrices)), matrices, atol=1e-14)


def test_interpolation_equals_scipys_slerp_whatever_the_quaternions_sign():
    values, t_ns = random_poses(20), np.arange(20) * 10 * MS
    asked_ns = np.random.default_rng(1).integers(0, t_ns[-1], 300)
    truth = Slerp(t_ns, Rotation.from_quat(values[:, 3:]))(asked_ns).as_matrix()
    values[::2, 3:] *= -1
    poses = PoseTrack(EPOCH_NS + t_ns, values, 250 * MS).at(EPOCH_NS + asked_ns)
    np.testing.assert_allclose(poses[:, :3, :3], truth, atol=1e-9)
    np.testing.assert_allclose(poses[:, 0, 3], np.interp(asked_ns, t_ns, values[:, 0]), atol=1e-12)


def test_no_pose_outside_the_track_or_in_a_gap_but_one_on_every_sample():
    t_ns = np.array([0, 250, 501, 600]) * MS
    values = random_poses(4)
    values[3] = np.nan
    asked_ns = [-1, 0, 100 * MS, 250 * MS, 300 * MS, 501 * MS, 501 * MS + 1]
    known = ~np.isnan(PoseTrack(t_ns, values, 250 * MS).at(asked_ns)).any(axis=(1, 2))
    assert known.tolist() == [False, True, True, True, False, True, False]


def test_one_time_gives_what_an_array_of_times_does_also_at_rest_and_on_wild_values():
    values, t_ns = random_poses(8), EPOCH_NS + np.array([0, 1, 2, 3, 4, 5, 40, 41]) * 10 * MS
    values[1], values[2] = values[0], values[0] * [1, 1, 1, -3, -3, -3, -3]
    values[4, 3:] = 1e200
    track = PoseTrack(t_ns, values, 250 * MS)
    asked_ns = EPOCH_NS + np.arange(-1, 84) * 5 * MS
    poses = np.concatenate([track.at(time_ns) for time_ns in asked_ns.tolist()])
    np.testing.assert_allclose(poses, track.at(asked_ns), atol=1e-14)
    np.testing.assert_allclose(poses[1:6], to_matrices(values[[0] * 5]), atol=1e-14)
    assert np.isfinite(poses[:, 0, 0]).sum() == 11 + 3
