"""Read a dataset with Hugging Face's ``datasets`` alone, without mvsec_bridge.

python examples/hugging_face.py DATASET
"""

import argparse

import datasets
import numpy as np

WINDOW_NS = 50_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", help="The folder that demo, convert or record wrote.")
    folder = parser.parse_args().dataset

    frames = datasets.load_dataset(folder, "frames", split="train")
    # The plain format keeps poses in float64, where the NumPy format would make them float32.
    row = frames[len(frames) // 2]
    print(f"frame {row['frame_idx']} of {row['trajectory']}, at {row['stamp_ns']} ns")

    if row["depth"]:
        depth_m = np.reshape(row["depth"], (row["image_h"], row["image_w"]))
        v, u = np.nonzero(np.isfinite(depth_m))
        fx, fy, cx, cy = row["intrinsics"]
        # This holds for rectified rows, which is what convert writes by default.
        rays = np.column_stack([(u - cx) / fx, (v - cy) / fy, np.ones(len(u))])
        pose = np.reshape(row["pose"], (4, 4))
        points_m = (rays * depth_m[v, u, None]) @ pose[:3, :3].T + pose[:3, 3]
        print(f"{len(points_m)} world points around {points_m.mean(axis=0).round(3).tolist()} m")

    if "events_left" in datasets.get_dataset_config_names(folder):
        # Parquet's statistics skip the row groups outside the window.
        window = [
            ("episode_id", "==", row["episode_id"]),
            ("t_ns", ">=", row["stamp_ns"] - WINDOW_NS),
            ("t_ns", "<", row["stamp_ns"]),
        ]
        events = datasets.load_dataset(
            folder, "events_left", split="train", filters=window, streaming=True
        )
        polarities = [batch["p"] for batch in events.with_format("numpy").iter(2**16)]
        count, on = sum(map(len, polarities)), sum(map(np.count_nonzero, polarities))
        print(f"{count} events in the 50 ms before it, {on} of them ON")


if __name__ == "__main__":
    main()
