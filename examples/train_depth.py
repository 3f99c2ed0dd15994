"""Train a small network that estimates depth from events.

python examples/train_depth.py DATASET
"""

import argparse

import numpy as np
import torch
from torch import nn

import mvsec_bridge
from mvsec_bridge.dataset import Frame

BINS = 5


def to_example(frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    """Runs in the loader's workers. The grid and the depth map share their pixels."""
    return frame.voxel_grid("left", bins=BINS, window_ms=50), np.log(frame["depth"])


class DepthNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(BINS, 16, 4, stride=4),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(32, 32, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(32, 1, 3, padding=2, dilation=2),
        )

    def forward(self, grids: torch.Tensor) -> torch.Tensor:
        coarse = self.layers(grids)
        return nn.functional.interpolate(coarse, grids.shape[2:], mode="bilinear")[:, 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", help="The folder that demo, convert or record wrote.")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()

    try:
        frames = mvsec_bridge.open_dataset(arguments.dataset, cache=True).having("depth")
    except mvsec_bridge.BridgeError as error:
        raise SystemExit(f"error: {error}") from None
    if not frames:
        raise SystemExit(f"error: {arguments.dataset} has no frame with depth to train on.")

    torch.manual_seed(0)
    torch.set_num_threads(max(torch.get_num_threads() - arguments.workers, 1))
    loader = torch.utils.data.DataLoader(
        frames.map(to_example), batch_size=4, shuffle=True, num_workers=arguments.workers
    )
    network = DepthNet()
    optimiser = torch.optim.Adam(network.parameters(), lr=3e-3)
    for epoch in range(1, arguments.epochs + 1):
        losses = []
        for grids, log_depth in loader:
            known = log_depth.isfinite()
            errors = (network(grids)[known] - log_depth[known]).abs()
            loss = errors.sum() / max(len(errors), 1)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {np.mean(losses):.4f}")


if __name__ == "__main__":
    main()
