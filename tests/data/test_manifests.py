import unicodedata

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amdkit.data.dataset import read_dataset, require_labels, require_patients
from amdkit.data.options import DataOptions
from amdkit.errors import UserError

FILES = ["scans/a.png", "scans/b.png", "scans/é.png"]
CLEAN = "path,label,patient\nscans/a.png,dry,007\nscans/b.png,dry,007\nscans/é.png,wet,12\n"


@pytest.fixture
def read(tree):
    def save_and_read(text, **options):
        root = tree({**dict.fromkeys(FILES, ""), "list.csv": text.replace("ROOT", str(tree([])))})
        return read_dataset(root / "list.csv", DataOptions(**options))

    return save_and_read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("path,label,patient", "File Name,DIAGNOSIS,Subject_ID"),
        CLEAN.replace("patient", "case id"),
        *(CLEAN.replace("scans/", s) for s in ("scans\\", "./scans/", "ROOT/scans/", "Scans/", "")),
        CLEAN.replace("scans/", "C:\\Users\\me\\scans\\"),
        CLEAN.replace(".png", ""),
        CLEAN.replace("b.png,dry,007", "b.png,dry.,7"),
        unicodedata.normalize("NFD", CLEAN),
        CLEAN + "scans/a.png,dry,007\n",
    ],
)
def test_manifests_as_people_write_them(read, text):
    pd.testing.assert_frame_equal(read(text).manifest, read(CLEAN).manifest)


def test_a_dataframe_with_numbers_and_a_repeated_index(tree):
    paths = [tree(FILES) / file for file in FILES]
    table = pd.DataFrame({"path": paths, "label": [0, 0, 1], "patient": [7.0, 7, None]}, [0, 1, 0])
    dataset = read_dataset(table)
    assert dataset.manifest[["label", "patient"]].to_numpy().tolist() == [
        ["0", "7"],
        ["0", "7"],
        ["1", ""],
    ]


def test_classes_are_selected_renamed_and_merged(read):
    assert read(CLEAN, classes=("DRY=amd,wet=amd",)).manifest["label"].tolist() == ["amd"] * 3
    dataset = read(CLEAN, classes=("wet",))
    assert dataset.manifest["label"].tolist() == ["wet"]
    assert "left out 2 files: 2 of dry" in dataset.notes[0]


@pytest.mark.parametrize("column", ["id", "case", "Case ID"])
@pytest.mark.parametrize("numbers", [(1, 2, 3), (1, 2, 1)], ids=["serial", "serial in each class"])
def test_a_column_of_serial_numbers_is_no_patient(read, column, numbers):
    lines = map("{},{},{}\n".format, FILES, ("dry", "dry", "wet"), numbers)
    text = f"path,label,{column}\n" + "".join(lines)
    with pytest.raises(UserError, match=f"--patient-column: {column}"):
        require_patients(read(text))
    assert read(text, patient_column=column).manifest["patient"].tolist() == list(map(str, numbers))


def test_a_vague_id_never_parts_a_patient_that_the_paths_name(tree):
    files = [f"CNV-{patient}-{n}.jpeg" for patient in (101, 102) for n in range(4)]
    table = pd.DataFrame({"path": [tree(files) / f for f in files], "id": [1, 1, 2, 2, 3, 3, 4, 4]})
    assert read_dataset(table).manifest["patient"].tolist() == ["1"] * 4 + ["3"] * 4


def test_a_row_may_name_a_folder(read):
    assert read("path,label,patient\nscans,dry,1\n").manifest["patient"].tolist() == ["1"] * 3


@pytest.mark.parametrize("column", ["split", "Subset", "fold"])
def test_words_for_splits(read, column):
    text = f"path,{column}\n{FILES[0]},Training\n{FILES[1]},valid\n{FILES[2]},TEST\n"
    assert read(text).manifest["split"].tolist() == ["train", "val", "test"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("path,label\n", {}, "no rows"),
        ("a,b\n1,2\n", {}, "No column .* names the scans"),
        (CLEAN.replace("scans/b.png", ""), {}, "row 3 has no path"),
        (CLEAN.replace("wet", "n/a"), {}, r"no label for row 4 \(é.png\)"),
        (CLEAN.replace("12", "unknown"), {}, r"no patient id for row 4"),
        (CLEAN.replace("12", "1.23E+11"), {}, "rounded some patient ids"),
        (CLEAN + "scans/a.png,wet,007\n", {}, "Rows 2, 5 .* different label"),
        ("path,split\nscans/a.png,tset\n", {}, "'tset' in row 2"),
        (CLEAN, {"label": "stage"}, "Choose from: path, label, patient"),
        (CLEAN, {"classes": ("moist",)}, "Choose from: dry, wet"),
    ],
)
def test_mistakes_are_named(read, text, options, message):
    with pytest.raises(UserError, match=message):
        dataset = read(text, **options)
        require_labels(dataset)
        require_patients(dataset)


def test_a_missing_file_keeps_its_row_to_be_named(read):
    assert read(CLEAN + "scans/gone.png,wet,3\n").manifest["path"].iloc[3].endswith("gone.png")


def test_a_name_that_fits_two_files_is_refused(tree):
    root = tree({"x/a.png": "", "y/a.png": "", "list.csv": "path,label\na.png,dry\n"})
    with pytest.raises(UserError, match="row 2 could be any of"):
        read_dataset(root / "list.csv")


SPELLINGS = ["{}", "{:05d}", "{}.0", " {} ", "P{:03d}", "patient_{}", "{}_OD", "{}-OS", "{}_visit2"]


@given(st.lists(st.tuples(st.integers(1, 12), st.sampled_from(SPELLINGS)), min_size=1, max_size=30))
def test_patients_survive_any_mix_of_spellings(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("scans")
    ids = [spelling.format(number) for number, spelling in rows]
    table = pd.DataFrame({"path": [folder / f"{n}.png" for n in range(len(rows))], "patient": ids})
    table.to_csv(folder / "list.csv", index=False)
    found = read_dataset(folder / "list.csv").manifest["patient"]
    assert found.factorize()[0].tolist() == pd.Series([n for n, _ in rows]).factorize()[0].tolist()


def test_notes_on_one_row_are_in_the_singular(tree):
    table = (
        "path,label,patient\na.png,wet,7\na.png,wet,7\nB.png,wet,007\n"
        "c.png,WET,8\nd.png,dry,9\ne.png,other,10\n"
    )
    root = tree({**{f"{name}.png": "" for name in "abcde"}, "scans.csv": table})
    notes = " ".join(read_dataset(root / "scans.csv", DataOptions(classes=("wet", "dry"))).notes)
    for words in (
        "1 file was",
        "1 label differed",
        "1 patient id differs",
        "1 row that",
        "1 file:",
    ):
        assert words in notes
