"""The accuracy benchmark's tables, from the predictions that it keeps."""

import numpy as np
import pandas as pd

from amdkit.evaluation.calibration import measure_calibration

SHARED_CLASSES = {"CNV": "wet", "DRUSEN": "dry", "NORMAL": "normal"}
FOLDS = {"all folds": (0, 1, 2, 3, 4), "folds 0 to 2": (0, 1, 2), "folds 3 and 4": (3, 4)}
RESAMPLES = 2000


def read(folder, name, scans):
    """The folds' tables as one, in which the other device's scans come once for each model."""
    table = pd.concat(map(pd.read_csv, sorted(folder.glob(f"fold-*/{name}.csv"))))
    known = pd.read_csv(scans, dtype={"patient": str}, index_col="path")
    table = known[["patient", "label", "fold"]].join(table.set_index("path").filter(regex="^p_"))
    table = table.dropna(subset=table.columns[-1])
    if name.endswith("-other"):  # DME has no counterpart, so its scans are left out.
        table = table[table["label"] != "DME"].replace({"label": SHARED_CLASSES})
        table = table.rename(columns={f"p_{old}": f"p_{n}" for old, n in SHARED_CLASSES.items()})
    return judged(table.reset_index())


def judged(table):
    scores = table.filter(regex="^p_")
    table = table.assign(**scores.div(scores.sum(axis=1), axis=0))
    predicted = scores.idxmax(axis=1).str.removeprefix("p_")
    return table.assign(predicted=predicted, wrong=predicted != table["label"])


def describe(table, first):
    """Errors by scan, and their ratio to `first`'s, with 95% intervals from resampling patients."""
    ours, theirs = (t.groupby("patient")["wrong"].sum().to_numpy() for t in (table, first))
    sizes = table.groupby("patient").size().to_numpy()
    draws = np.random.default_rng(0).integers(len(sizes), size=(RESAMPLES, len(sizes)))
    errors = ours[draws].sum(axis=1)
    low, high = 100 * np.quantile(errors / sizes[draws].sum(axis=1), (0.025, 0.975))
    text = (
        f"{ours.sum():4} of {len(table):5,} wrong  {ours.sum() / len(table):5.1%} "
        f"({low:4.1f} to {high:4.1f})  "
        f"balanced {table.groupby('label')['wrong'].mean().mean():5.1%}  "
        f"calibration error {measure_calibration(table)['ece']:5.1%}"
    )
    if "p_DME" in table and "DME" not in set(table["label"]):
        text += f"  with DME barred {judged(table.drop(columns='p_DME'))['wrong'].mean():5.1%}"
    if table is first:
        return text
    if not theirs.sum():
        return text + "  no ratio"
    # Half an error on each side keeps the ratio finite.
    low, high = np.quantile((errors + 0.5) / (theirs[draws].sum(axis=1) + 0.5), (0.025, 0.975))
    return text + f"  ratio {ours.sum() / theirs.sum():.2f} ({low:.2f} to {high:.2f})"


def print_tables(out, others, sides):
    """`others` gives the other device for each dataset that is cross-validated."""
    for name, other in others.items():
        for tested, suffix in [(name, ""), (other, "-other")] if other else [(name, "")]:
            tables = [read(out / name, side + suffix, out / tested / "scans.csv") for side in sides]
            for title, folds in FOLDS.items() if other else [("test patients", None)]:
                print(f"Trained on {name}, tested on {tested}, {title}")
                parts = [t[t["fold"].isin(folds)] if folds else t for t in tables]
                for side, part in zip(sides, parts, strict=True):
                    print(f"  {side:8}{describe(part, parts[0])}", flush=True)
