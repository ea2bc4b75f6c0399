"""The patients that a search chose on, so that no later run is tested on them."""

from functools import cache
from pathlib import Path

import pandas as pd

from amdkit.data.copies import find_seen, save_signatures
from amdkit.data.names import patient_key
from amdkit.data.scans import Scans
from amdkit.errors import UserError
from amdkit.files import PathLike, read_json
from amdkit.tables import read_table, write_table

SEARCH = "search.json"
SPLIT = "split.csv"
SEEN = "seen.npz"


def record_seen(folder: Path, scans: Scans, table: pd.DataFrame) -> None:
    """`table` is the search's split, indexed by the row in `scans`."""
    save_signatures(scans, table.index[table["split"] != "test"].to_numpy(), folder / SEEN)
    write_table(table, folder / SPLIT)


def _ids(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.filter(["patient", "given_patient"]).map(cache(patient_key))


def patients_seen(folder: Path, every_row: bool = False) -> set[str]:
    """The keys of the patients in a search's or a run's split: all, or those not tested on."""
    split = read_table(folder / SPLIT)
    used = split if every_row else split[split["split"] != "test"]
    return set(_ids(used).to_numpy().ravel()) - {""}


def check_untouched(search: PathLike, scans: Scans, table: pd.DataFrame, fingerprint: str) -> None:
    """Refuse a split whose test rows the search in that folder saw, by picture or by id."""
    folder = Path(search).expanduser()
    if not (folder / SEARCH).is_file():
        raise UserError(
            f"This recipe was tuned, and {folder} does not hold its search, which says who must "
            "not be tested on. Give --tuned-on the folder that `amdkit tune` wrote."
        )
    if read_json(folder / SEARCH)["data"] == fingerprint:
        return
    test, known = table[table["split"] == "test"], patients_seen(folder)
    by_picture = find_seen(scans, folder / SEEN)[test.index]
    met = test[by_picture | _ids(test).isin(known).any(axis=1)]
    if len(met):
        unrelated = (
            "" if by_picture.any() else " If these are other people with the same ids, rename them."
        )
        raise UserError(
            f"This recipe was tuned on the patients of {len(met):,} of these {len(test):,} test "
            "images, so their score would be too high. Keep the search's split: leave out "
            f"--folds, --split-seed and --fractions, or give --data {folder / SPLIT}.{unrelated} "
            "To accept a score that is too high, delete the recipe's tuned_on line."
        )
