"""Errors and time of the default and of `quick`, beside the usual fine-tune in peer.py.

    python -m benchmarks accuracy DATA --out DIR [--torch-python PYTHON]

DATA holds amd.csv, oct2017.csv and octdl/. The first two are cross-validated, and each fold's model
is also tested on the other device. The peer's predictions are kept in DIR between runs.
Times are taken afresh, from one fold of amd.csv with an empty cache and a whole process each.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import amdkit
from amdkit.tables import write_table
from amdkit.training.recipe import Recipe
from amdkit.training.study import prepare_study, read_training_data
from benchmarks.accuracy.tables import print_tables

# Each dataset's file, its folds and the other device.
DATASETS = {
    "amd": ("amd.csv", 5, "oct2017"),
    "oct2017": ("oct2017.csv", 5, "amd"),
    "octdl": ("octdl", None, None),
}
SIDES = {"peer": [], "default": [], "quick": ["--recipe", "quick"]}


def write_splits(data, out):
    """Every side gets amdkit's split, which also keeps near copies together."""
    for name, (file, folds, _) in DATASETS.items():
        if not (out / name / "scans.csv").exists():
            recipe = Recipe(folds=folds)
            study = prepare_study(read_training_data(data / file, recipe), recipe)
            for fold in study.split.folds or [None]:
                write_table(study.table(fold), out / name / f"fold-{fold or 0}" / "split.csv")
            write_table(study.table(), out / name / "scans.csv")


def train(side, split, out, other, args, **variables):
    """Leaves SIDE.csv in `out`, and with the `other` device's manifest, SIDE-other.csv."""
    table, other_table = out / f"{side}.csv", out / f"{side}-other.csv"
    if side == "peer":
        command = [args.torch_python, Path(__file__).with_name("peer.py"), split, table]
        command += ["--also", other, other_table] if other else []
    else:
        command = [sys.executable, "-m", "amdkit", "train", "--data", split, "--out", out / side]
        command += SIDES[side]
        shutil.rmtree(out / side, ignore_errors=True)
    subprocess.run(command, env=os.environ | variables, stdout=sys.stderr, check=True)
    if side != "peer":
        run = amdkit.open_run(out / side)
        if other:
            write_table(run.predict(other), other_table)
        write_table(run.predictions, table)


def print_times(args):
    seconds = {}
    for side in args.sides:
        with tempfile.TemporaryDirectory() as scratch:
            began, cache = time.monotonic(), str(Path(scratch, "cache"))
            split = args.out / "amd" / "fold-0" / "split.csv"
            train(side, split, Path(scratch), None, args, AMDKIT_CACHE=cache)
            seconds[side] = time.monotonic() - began
        share = seconds[side] / seconds[args.sides[0]]
        print(f"{side:8}{seconds[side]:5.0f} s  {share:.2f} of {args.sides[0]}'s time", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks accuracy", description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--out", required=True, type=lambda path: Path(path).resolve())
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--datasets", nargs="*", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--torch-python", default=sys.executable, help="one that has timm")
    parser.add_argument("--untimed", action="store_true", help="leave the times out")
    parser.add_argument("--resume", action="store_true", help="keep amdkit's predictions too")
    args = parser.parse_args(arguments)
    write_splits(args.data, args.out)
    for name in args.datasets:
        other = DATASETS[name][2] and args.out / DATASETS[name][2] / "scans.csv"
        for folder in sorted((args.out / name).glob("fold-*")):
            for side in args.sides:
                tables = [f"{side}.csv", f"{side}-other.csv"][: 2 if other else 1]
                reusable = side == "peer" or args.resume
                if not (reusable and all((folder / table).exists() for table in tables)):
                    train(side, folder / "split.csv", folder, other, args)
    print_tables(args.out, {name: DATASETS[name][2] for name in args.datasets}, args.sides)
    if not args.untimed:
        print_times(args)
