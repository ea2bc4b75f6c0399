"""Dividing a manifest into training, validation and test patients, once or in folds."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from amdkit.data.groups import connect
from amdkit.data.lottery import Units
from amdkit.data.names import patient_key
from amdkit.errors import UserError, some_of
from amdkit.words import count

FEWEST_TEST_PATIENTS = 20
AUTOMATIC_FOLDS = 5
# A marked validation set is too small when it is under both of these.
FEWEST_VAL_SHARE = 0.02
FEWEST_VAL_IMAGES = 200


@dataclass
class Split:
    table: pd.DataFrame
    folds: list[str]
    notes: list[str]
    validation: dict[str, np.ndarray] = field(default_factory=dict, repr=False)

    def table_for(self, fold: str | None) -> pd.DataFrame:
        """The table with one fold's train, val and test in `split`."""
        if fold is None:
            return self.table.copy()
        rest = np.where(self.validation[fold], "val", "train")
        return self.table.assign(split=np.where(self.table["fold"] == fold, "test", rest))


def make_split(
    manifest: pd.DataFrame,
    links: np.ndarray,
    *,
    split_by: str = "patient",
    folds: int | None = None,
    seed: int = 0,
    fractions: tuple[float, ...] = (0.7, 0.15, 0.15),
) -> Split:
    """Split a labelled manifest. `links` are pairs of row positions that show the same picture.

    `folds=None` cross-validates only where one split would leave too few test patients, and
    `folds=1` never does.
    """
    _check_request(manifest, split_by, folds, fractions)
    # `split_by` is the mark of an earlier run, whose split.csv this may be.
    table = manifest.drop(columns="split_by", errors="ignore")
    notes: list[str] = []
    pairs = np.asarray(links, dtype=np.int64).reshape(-1, 2)
    marks = table["split"].to_numpy(dtype=object)
    if (marks == "test").all() and (table["fold"] != "").all():
        # The split.csv of a cross-validation.
        marks = np.full(len(table), "", dtype=object)
        folds = folds or table["fold"].nunique()
    in_folds = folds is not None and folds > 1

    if split_by == "patient":
        names = _merge_linked_patients(table, pairs)
    elif in_folds or (marks == "test").any():
        names = _image_names(table, pairs, table["fold" if in_folds else "split"].tolist())
    else:
        names = _image_names(table, pairs, [""] * len(table))
    units = Units(names, table["label"].tolist(), split_by, seed)
    val_share = fractions[1] / (fractions[0] + fractions[1])
    if folds and in_folds:
        return _cross_validation(table, units, marks, folds, val_share, notes)

    test = marks == "test"
    if not test.any():
        fewest = _require_units(units, 3, "training, validation and test")
        marked_val = units.having(marks == "val") & ~units.having(marks == "train")
        test = units.draw(~marked_val, fractions[2], "test", reserve=1 if marked_val.any() else 2)
        if folds is None and units.count(test) < FEWEST_TEST_PATIENTS:
            given = table["fold"].nunique() if (table["fold"] != "").all() else 0
            folds = given if given > 1 else min(AUTOMATIC_FOLDS, fewest)
            notes.append(
                f"One split would leave only {count(units.count(test), f'test {units.noun}')}, so "
                f"{folds}-fold cross-validation tests every {units.noun} once."
            )
            return _cross_validation(table, units, marks, folds, val_share, notes)
        _require_every_class(units, test, "the test set")
        if (marks != "").any():
            notes.append(f"No test set is marked, so test {units.noun}s came out of training.")
    else:
        notes.append(f"The data's own test set of {count(test.sum(), 'image')} is kept.")
    table["split"] = _train_and_validate(manifest, units, marks, test, val_share, notes)
    table["fold"] = ""
    return Split(table, [], notes)


def _check_request(
    manifest: pd.DataFrame, split_by: str, folds: int | None, fractions: tuple[float, ...]
) -> None:
    if split_by not in ("patient", "image"):
        raise UserError(f"--split-by is '{split_by}'. It must be patient or image.")
    if folds is not None and folds < 1:
        raise UserError(f"--folds is {folds}. Give 2 or more, or 1 for a single split.")
    if len(fractions) != 3 or min(fractions) <= 0 or abs(sum(fractions) - 1) > 1e-6:
        raise UserError(
            f"The split's fractions are {fractions}. Give three positive numbers that add up to 1."
        )
    for column in ("label", "patient") if split_by == "patient" else ("label",):
        if (blank := manifest[column] == "").any():
            raise UserError(
                f"A split needs a {column} for every image. Give one for "
                f"{some_of(manifest['path'][blank].unique())}."
            )
    if len(classes := manifest["label"].unique()) < 2:
        raise UserError(
            f"The data has only one class ({some_of(classes)}), and training needs two or more. "
            "Give the folder that holds all the class folders, or check --label and --classes."
        )


def _linked(names: list[str], pairs: np.ndarray) -> list[str]:
    """For each row, the smallest name that the pairs of rows lead to."""
    smallest = connect((names[a], names[b]) for a, b in pairs.tolist())
    return [smallest.get(name, name) for name in names]


def _merge_linked_patients(table: pd.DataFrame, pairs: np.ndarray) -> list[str]:
    """Give linked patients one id. The names returned are the same however the ids are spelt."""
    given = table["patient"].tolist()
    key = {patient: patient_key(patient) for patient in sorted(set(given))}
    keys = [key[patient] for patient in given]
    names = _linked(keys, pairs)
    if names != keys:  # the audit says how many
        spelling = {name: patient for patient, name in key.items()}
        if "given_patient" not in table:
            table["given_patient"] = table["patient"]
        table["patient"] = [spelling[name] for name in names]
    return names


def _image_names(table: pd.DataFrame, pairs: np.ndarray, sides: list[str]) -> list[str]:
    """Names that stay the same when the data is moved.

    Copies share a name, unless the data itself puts them on different sides.
    """
    paths = table["path"].tolist()
    start = os.path.commonprefix(paths).rfind(os.sep) + 1
    names = [
        f"{path[start:].replace(os.sep, '/')}#{frame}"
        for path, frame in zip(paths, table["frame"].tolist(), strict=True)
    ]
    first: dict[tuple[str, str], str] = {}
    pictures = list(zip(_linked(names, pairs), sides, strict=True))
    for name, picture in sorted(zip(names, pictures, strict=True)):
        first.setdefault(picture, name)
    return [first[picture] for picture in pictures]


def _require_units(units: Units, least: int, purpose: str, cure: str = "") -> int:
    """The number of units in the rarest class, which must be `least` or more."""
    pairs = set(zip(units.labels, units.of_row.tolist(), strict=True))
    counts = Counter(label for label, _ in pairs)
    if short := sorted(label for label in counts if counts[label] < least):
        have = (f"'{label}' has {count(counts[label], units.noun)}" for label in short)
        linked = " (ids that share a picture count as one)" if units.noun == "patient" else ""
        raise UserError(
            f"Each class needs at least {least} {units.noun}s for {purpose}, but {some_of(have)}"
            f"{linked}. Add {units.noun}s, {cure}or merge or leave out classes with --classes."
        )
    return min(counts.values())


def _absent(units: Units, rows: np.ndarray) -> list[str]:
    return sorted(set(units.labels) - set(units.labels[rows]))


def _require_every_class(units: Units, rows: np.ndarray, part: str) -> None:
    if absent := _absent(units, rows):
        raise UserError(
            f"No {units.noun} of {_quoted(absent)} is left for {part}, since the others need them. "
            f"Add {units.noun}s, change the split or fold that the data marks, or merge or leave "
            "out classes with --classes."
        )


def _quoted(labels: Iterable[str]) -> str:
    return some_of(f"'{label}'" for label in labels)


def _train_and_validate(
    manifest: pd.DataFrame,
    units: Units,
    marks: np.ndarray,
    test: np.ndarray,
    val_share: float,
    notes: list[str],
) -> np.ndarray:
    """Each row's part, given the test rows."""
    rest = ~units.having(test)
    if (left_out := ~rest & ~test).any():
        notes.append(
            f"Left out {count(left_out.sum(), 'image')} of "
            f"{count(manifest['patient'][left_out].nunique(), 'patient')} from training and "
            "validation, because the test set has the same patients or copies of their pictures."
        )
    if absent := _absent(units, rest):
        raise UserError(
            f"Every {units.noun} of {_quoted(absent)} is in the test set that the data marks, so "
            "there is nothing to learn from. Split the data afresh with --folds 5, or leave the "
            "class out with --classes."
        )
    if absent := _absent(units, test):
        notes.append(f"The test set has no image of {_quoted(absent)}.")
    if (marks == "test").any() and (unmarked := rest & (marks == "")).any():
        notes.append(f"{count(unmarked.sum(), 'image')} had no split, and stayed out of test.")

    val = rest & units.having(marks == "val")
    if (both := val & units.having(marks == "train")).any():
        notes.append(
            f"{count(units.count(both), units.noun)} marked for both training and validation "
            "went to training."
        )
        val &= ~both
    scarce = val.sum() < min(FEWEST_VAL_IMAGES, FEWEST_VAL_SHARE * rest.sum())
    if not val.any() or (scarce and units.noun == "patient"):
        # Drawn from all the rest, so that a second pass over the result changes nothing.
        added = units.draw(rest, val_share, "val", reserve=1) & ~val
    else:
        lacking = rest & units.having(rest & np.isin(units.labels, _absent(units, val)))
        added = units.draw(lacking, val_share, "val", reserve=1)
    if added.any() and (marks != "").any():
        marked = f"only {count(val.sum(), 'image')}" if val.any() else "no images"
        notes.append(
            f"The data marks {marked} for validation, so "
            f"{count(units.count(added), units.noun)} came out of training for it."
        )
    val |= added
    _require_every_class(units, val, "validation")
    _require_every_class(units, rest & ~val, "training")
    return np.select([test, val, rest], ["test", "val", "train"], "")


def _cross_validation(
    table: pd.DataFrame,
    units: Units,
    marks: np.ndarray,
    folds: int,
    val_share: float,
    notes: list[str],
) -> Split:
    if (marks != "").any():
        notes.append("Cross-validation pools the data's own training, validation and test sets.")
    if (table["fold"] != "").any():
        table["fold"] = _given_folds(table, units, folds, notes)
    else:
        # Two folds of three patients would leave one to both train and validate.
        _require_units(units, 4 if folds == 2 else folds, f"{folds} folds", "use fewer --folds, ")
        fold_of = units.lottery(np.ones(len(table), dtype=bool), "folds").deal(folds)
        table["fold"] = [str(fold_of[unit] + 1) for unit in units.of_row.tolist()]
    table["split"] = "test"
    names = sorted(table["fold"].unique(), key=lambda name: (len(name), name))
    validation = {}
    for name in names:
        rest = (table["fold"] != name).to_numpy()
        validation[name] = units.draw(rest, val_share, f"val {name}", reserve=1)
        _require_every_class(units, validation[name], f"validation in fold {name}")
        if absent := _absent(units, ~rest):
            notes.append(f"Fold {name} tests no image of {_quoted(absent)}.")
    return Split(table, names, notes, validation)


def _given_folds(table: pd.DataFrame, units: Units, folds: int, notes: list[str]) -> list[str]:
    """The `fold` column, with each unit moved whole to the fold that has most of it."""
    given = table["fold"].tolist()
    if (marked := len(set(given) - {""})) != folds:
        raise UserError(
            f"--folds is {folds}, and the data's fold column has {count(marked, 'fold')}. "
            f"Give --folds {marked}, or remove the column to have new folds drawn."
        )
    votes: dict[int, Counter[str]] = defaultdict(Counter)
    for unit, fold in zip(units.of_row.tolist(), given, strict=True):
        if fold:
            votes[unit][fold] += 1
    if (blank := ~np.isin(units.of_row, list(votes))).any():
        raise UserError(
            f"The fold column is empty for {some_of(table['path'][blank].unique())}. "
            "Fill it in, or remove the column to have new folds drawn."
        )
    chosen = {unit: max(sorted(vote), key=vote.__getitem__) for unit, vote in votes.items()}
    if len(set(chosen.values())) < folds:
        raise UserError(
            "The fold column spreads patients over several folds, and some folds have none of "
            "their own. Remove the column to have folds drawn by patient."
        )
    notes.append(f"The data's own {folds} folds are used.")
    repaired = [chosen[unit] for unit in units.of_row.tolist()]
    if spread := sum(len(vote) > 1 for vote in votes.values()):
        moved = sum(old not in (new, "") for old, new in zip(given, repaired, strict=True))
        notes.append(
            f"{count(spread, units.noun)} had scans, or copies of them, in several folds. "
            f"{count(moved, 'image')} moved, so that each {units.noun} is in one fold."
        )
    return repaired
