"""What the built-in trainer's defaults cost in accuracy and show of the training rows, beside XGBoost's defaults."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost
from common import FEDCOMM, ROOT, environment, print_table
from sklearn.metrics import roc_auc_score, root_mean_squared_error

FLAGS = {
    "fedcomm's": [],
    "XGBoost's": ["--max-depth=6", "--learning-rate=0.3", "--max-bins=256", "--min-leaf-rows=1"],
}


def split(sites: list[pd.DataFrame], seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Hold out a quarter of each site's rows."""
    rng = np.random.default_rng(seed)
    shuffled = [site.iloc[rng.permutation(len(site))] for site in sites]
    return (
        pd.concat(site.iloc[len(site) // 4 :] for site in shuffled),
        pd.concat(site.iloc[: len(site) // 4] for site in shuffled),
    )


def measure(folder: Path, train: pd.DataFrame, held: pd.DataFrame, label: str, flags: list[str]) -> list[float]:
    """Return the held-out AUC or RMSE, the AUC of a test of membership, and the rows of the smallest leaf."""
    data, model = folder / "rows.csv", folder / "model.json"
    train.to_csv(data, index=False)
    command = [str(FEDCOMM), "train", f"--data={data}", f"--label={label}", f"--model={model}", *flags]
    subprocess.run(command, check=True, capture_output=True, env=environment(COMMUNICATOR="local"))
    booster = xgboost.Booster(model_file=model)
    seen, unseen = (xgboost.DMatrix(rows[booster.feature_names]) for rows in (train, held))
    score = roc_auc_score if train[label].nunique() == 2 else root_mean_squared_error
    # The test takes a row for a training row if the model's error on it is small.
    errors = np.abs(np.concatenate([booster.predict(seen) - train[label], booster.predict(unseen) - held[label]]))
    membership = roc_auc_score(np.arange(len(errors)) < len(train), -errors)
    leaves = booster.predict(seen, pred_leaf=True).T
    smallest = min(np.unique(tree, return_counts=True)[1].min() for tree in leaves)
    return [score(held[label], booster.predict(unseen)), membership, smallest]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=Path, default=ROOT / "examples/data", help="a folder with site-N.csv")
    parser.add_argument("--labels", nargs="+", default=["diagnosis", "mean_texture"], help="two classes, or a quantity")
    parser.add_argument("--splits", type=int, default=10)
    args = parser.parse_args()
    sites = [pd.read_csv(path, na_values="?") for path in sorted(args.sites.glob("site-*.csv"))]
    for name, column in pd.concat(sites).select_dtypes(exclude="number").items():
        for site in sites:
            site[name] = (site[name] == column.max()).astype(int)
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for label in args.labels:
            splits = [split([site.dropna(subset=label) for site in sites], seed) for seed in range(args.splits)]
            for defaults, flags in FLAGS.items():
                score, membership, smallest = np.array(
                    [measure(Path(folder), *rows, label, flags) for rows in splits]
                ).T
                lines.append(
                    [label, defaults, f"{score.mean():.3f}", f"{membership.mean():.3f}", f"{smallest.min():.0f}"]
                )
    header = ["Label", "Defaults", "Held-out AUC or RMSE", "Membership AUC", "Smallest leaf"]
    print_table(f"Means of {args.splits} splits", header, lines)


if __name__ == "__main__":
    main()
