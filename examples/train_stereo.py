"""Train a small stereo network on events, and score it on the dataset's last episode.

python examples/train_stereo.py DATASET
"""

import sys

import numpy as np
import torch
from torch import nn

import mvsec_bridge

SHRINK, SHIFTS, STEPS = 2, 10, 150  # It matches at half size, so disparities reach 18 px.


def to_grids(frame):
    return np.stack([frame.voxel_grid(side, bins=5, window_ms=100) for side in ("left", "right")])


class StereoNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(5, 12, 4, SHRINK, 1), nn.ReLU(), nn.Conv2d(12, 12, 3, padding=1)
        )
        self.weigh = nn.Conv2d(SHIFTS, SHIFTS, 3, padding=1)

    def forward(self, grids):
        left, right = (nn.functional.normalize(self.features(g)) for g in grids.unbind(1))
        matches = torch.stack([(left * right.roll(s, -1)).sum(1) for s in range(SHIFTS)], 1)
        matches = nn.functional.avg_pool2d(matches, 12, 4, 4)
        chances = (20 * (matches + self.weigh(matches))).softmax(1)
        coarse = (chances * SHRINK * torch.arange(SHIFTS)[:, None, None]).sum(1, keepdim=True)
        return nn.functional.interpolate(coarse, grids.shape[-2:], mode="bilinear")[:, 0]


data = mvsec_bridge.open_dataset(sys.argv[1], cache=True).having("depth")
is_held_out = np.array([frame.episode is data.episodes[-1] for frame in data])
train, test = data.select(~is_held_out), data.select(is_held_out)
if not (train and test):
    raise SystemExit("error: Give a dataset of two or more episodes with depth.")

torch.manual_seed(0)
network = StereoNet()
optimiser = torch.optim.Adam(network.parameters(), lr=5e-3)
examples = train.map(lambda frame: (to_grids(frame), frame.disparity))
sampler = torch.utils.data.RandomSampler(examples, num_samples=2 * STEPS)
for grids, disparity in torch.utils.data.DataLoader(examples, batch_size=2, sampler=sampler):
    known = disparity.isfinite()
    optimiser.zero_grad()
    nn.functional.smooth_l1_loss(network(grids)[known], disparity[known]).backward()
    optimiser.step()

torch.set_grad_enabled(False)
guess = np.nanmedian([frame.disparity for frame in train[:: len(train) // 20 + 1]])
print(test.evaluate("tulyakov2019/sparse", lambda f: network(torch.tensor(to_grids(f))[None])[0]))
print(f"\nA constant guess of {guess:.1f} px:")
print(test.evaluate("tulyakov2019/sparse", lambda frame: np.full(frame.shape, guess)))
