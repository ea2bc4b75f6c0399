"""Class names: one spelling for each, and the user's selecting, renaming and merging."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from amdkit.errors import UserError, some_of
from amdkit.tables import folded

# "none", "no" and "-" are left out: each is a class in some study.
NO_LABEL = {"", "n/a", "na", "nan", "null", "#n/a", "<na>", "?"}


def balancing_weights(labels: np.ndarray, classes: int) -> np.ndarray:
    counts = np.bincount(labels, minlength=classes)
    return (len(labels) / (np.count_nonzero(counts) * counts.clip(min=1))).astype("float32")


def label_key(label: str) -> str:
    """What the spellings of one class have in common."""
    return re.sub(r"[\s_]+", " ", _whole(folded(label))).removesuffix(".")


def _whole(label: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label.strip())


def unify_labels(labels: pd.Series) -> pd.Series:
    """Give labels that differ only in case or spacing their commonest spelling."""
    counts = labels.value_counts().to_dict()
    spelling = dict.fromkeys(NO_LABEL, "")
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spelling.setdefault(label_key(label), unicodedata.normalize("NFC", _whole(label)))
    return labels.map({label: spelling[label_key(label)] for label in counts}).astype(str)


def map_classes(labels: pd.Series, classes: Sequence[str]) -> pd.Series:
    """Apply NAME and OLD=NEW choices. Labels that none of them names become ""."""
    if not classes:
        return labels
    present = {label_key(label): label for label in sorted(labels.unique()) if label}
    new_names: dict[str, str] = {}
    spelling: dict[str, str] = {}
    for choice in _separate(classes, present):
        old, renames, new = (part.strip() for part in choice.partition("="))
        if label_key(choice) in present:
            old, renames = choice, ""
        if label_key(old) not in present:
            raise UserError(
                f"--classes names '{old}', which is not a class in this data. "
                f"Choose from: {some_of(present.values(), 20)}."
            )
        if renames and not new:
            raise UserError(f"--classes has '{choice}' with no new name. Write it as {old}=NAME.")
        new = new if renames else present[label_key(old)]
        new = spelling.setdefault(label_key(new), new)
        if new_names.setdefault(label_key(old), new) != new:
            raise UserError(f"--classes gives '{old}' two different names. Keep one of them.")
    mapping = {label: new_names.get(label_key(label), "") for label in labels.unique()}
    return labels.map(mapping).astype(str)


def _separate(classes: Sequence[str], present: dict[str, str]) -> list[str]:
    """Accept `a,b` for `a b`, unless the comma is part of a class's name."""
    choices = []
    for choice in [classes] if isinstance(classes, str) else classes:
        named = label_key(choice.partition("=")[0]) in present and choice.count("=") < 2
        whole = named and "," not in choice.partition("=")[2]
        choices += [choice] if whole else [part for part in choice.split(",") if part.strip()]
    return choices
