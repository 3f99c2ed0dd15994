"""Poses composed from TF."""

import pickle

import numpy as np
import pytest
from support.cameras import rigid

from mvsec_bridge.geometry.tf_tree import TfTree
from mvsec_bridge.model.samples import Poses
from mvsec_bridge.sync.poses import from_matrices, to_matrices

MS = 1_000_000
MOUNT = rigid((0.1, 0.2, 0.3), (0, 0.02, 0.1))
OPTICAL = rigid((-1.2, 1.2, -1.2), (0, -0.04, 0))


def body(ms):
    return rigid((0, 0, ms / 5000), (ms / 1000, 0, 1))


def drift(ms):
    return rigid((0, 0, 0), (0, ms / 10_000, 0))


def link(parent, child, stamps_ms, pose):
    matrices = np.array([pose(ms) if callable(pose) else pose for ms in stamps_ms])
    poses = Poses(np.array(stamps_ms) * MS, from_matrices(matrices), parent, child)
    return [poses[i : i + 1] for i in range(len(poses))]


def run(messages, every, tree=None):
    tree, taken = tree or TfTree(250 * MS), []
    for number, message in enumerate(sorted(messages, key=lambda poses: poses.t_ns[0])):
        tree.add(message, static=False)
        if number % every == 0:
            taken.append(tree.take_poses("/optical"))
    taken = [poses for poses in [*taken, tree.take_poses("/optical", final=True)] if poses]
    t_ns = np.concatenate([poses.t_ns for poses in taken])
    return (t_ns // MS).tolist(), to_matrices(np.concatenate([poses.values for poses in taken]))


@pytest.mark.parametrize("every", [1, 37, 10_000])
def test_fixed_links_repeated_slowly_as_in_tum_s_bags(every):
    stamps_ms = list(range(200, 3000, 10))
    messages = link("/world", "/kinect", stamps_ms, body)
    messages += link("kinect", "camera", range(0, 3000, 700), MOUNT)
    messages += link("/camera", "optical", [555], OPTICAL)
    taken_ms, poses = run(messages, every)
    assert taken_ms == stamps_ms
    np.testing.assert_allclose(poses, [body(ms) @ MOUNT @ OPTICAL for ms in stamps_ms], atol=1e-9)


@pytest.mark.parametrize("every", [1, 37, 10_000])
def test_two_moving_links_and_a_gap(every):
    tree = TfTree(250 * MS)
    tree.add(link("base", "optical", [0], OPTICAL)[0], static=True)
    messages = link("odom", "base", range(0, 4000, 20), body)
    messages += link("map", "odom", [*range(0, 2001, 100), *range(2600, 4001, 100)], drift)
    taken_ms, poses = run(messages, every, tree)
    assert taken_ms == [*range(0, 2001, 20), *range(2600, 4000, 20)]
    expected = [drift(ms * (ms >= 100)) @ body(ms) @ OPTICAL for ms in taken_ms]
    np.testing.assert_allclose(poses, expected, atol=1e-9)


def test_a_chain_that_reaches_no_world_gives_no_poses():
    tree = TfTree(250 * MS)
    for message in link("a", "optical", range(0, 3000, 100), MOUNT) + link(
        "optical", "a", [0], MOUNT
    ):
        tree.add(message, static=False)
    assert tree.take_poses("optical", final=True) is None
    assert tree.take_poses("elsewhere", final=True) is None


def test_memory_is_bounded_while_nothing_is_taken():
    tree, sizes = TfTree(250 * MS), []
    for message in link("world", "base", range(0, 60_000, 100), body):
        tree.add(message, static=False)
        if message.t_ns[0] in (20_000 * MS, 59_000 * MS):
            sizes.append(len(pickle.dumps(tree)))
    assert sizes[1] < 1.1 * sizes[0]
