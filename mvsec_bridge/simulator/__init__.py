"""A simulated MVSEC rig, with its exact truth."""

from mvsec_bridge.simulator.options import Options
from mvsec_bridge.simulator.simulation import Simulation, simulate
from mvsec_bridge.simulator.truth import Truth

__all__ = ["Options", "Simulation", "Truth", "simulate"]
