"""The scripts in examples/, run as users do."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support.simulated import simulated

import mvsec_bridge

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    output = tmp_path_factory.mktemp("examples") / "out"
    mvsec_bridge.convert(simulated(seconds=1).inputs, output)
    return output


def output_of(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, text=True, env=os.environ | environment)


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_the_loss_falls_with_two_workers(dataset):
    printed = output_of(EXAMPLES / "train_depth.py", dataset, "--workers", "2")
    losses = list(map(float, re.findall(r"loss (\S+)", printed)))
    assert len(losses) == 5
    assert losses[-1] < 0.6 * losses[0]


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_the_stereo_network_beats_a_constant_on_another_flight(tmp_path):
    for seed in (0, 1):
        mvsec_bridge.convert(simulated(seconds=1, seed=seed).inputs, tmp_path / "out")
    printed = output_of(EXAMPLES / "train_stereo.py", tmp_path / "out", OMP_NUM_THREADS="1")
    network, constant = map(float, re.findall(r"mean_disparity_error +(\S+)", printed))
    assert network < 0.9 * constant


def test_datasets_alone_reads_points_and_events(dataset, tmp_path):
    without_us = (
        "import runpy, sys; sys.modules['mvsec_bridge'] = None; del sys.argv[0]; "
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    script = EXAMPLES / "hugging_face.py"
    printed = output_of("-c", without_us, script, dataset, HF_HOME=str(tmp_path))
    truth = simulated(seconds=1).truth
    stamp_ns = truth.stamps("depth_rect_left")[10]
    events = truth.events("left", stamp_ns - 50_000_000, stamp_ns)
    assert f"{len(events)} events in the 50 ms before it, {events.p.sum()} of them ON" in printed
    known = np.isfinite(truth.depth(stamp_ns, rectified=True, recorded=True))
    centre_m = list(map(float, re.search(r"around \[(.*)\]", printed)[1].split(",")))
    expected_m = truth.points(stamp_ns, rectified=True)[known].mean(axis=0)
    np.testing.assert_allclose(centre_m, expected_m, atol=0.002)
