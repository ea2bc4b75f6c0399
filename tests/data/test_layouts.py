"""Folders as they are downloaded or exported. The public datasets here are mocks."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from amdkit.data import known
from amdkit.data.dataset import read_dataset, require_labels, require_patients
from amdkit.data.demo import lesion_mask, write_demo
from amdkit.data.options import DataOptions
from amdkit.errors import UserError

KERMANY = [
    ("train", "CNV", "1016042", 1),
    ("train", "DRUSEN", "1016042", 1),
    ("train", "NORMAL", "9251", 2),
    ("test", "CNV", "1016042", 2),
    ("val", "DME", "30521", 1),
]
KERMANY_FILES = [f"{part}/{label}/{label}-{who}-{n}.jpeg" for part, label, who, n in KERMANY]


def rows(source, *columns, **options):
    manifest = read_dataset(source, DataOptions(**options)).manifest
    return sorted(map(tuple, manifest[list(columns or ("label", "patient"))].to_numpy()))


@pytest.mark.parametrize(
    "tops",
    [
        [""],
        ["OCT2017 /"],
        ["oct2017/OCT2017 /", "oct2017/__MACOSX/OCT2017 /"],
        ["OCT2017/", "OCT2017/OCT2017/"],
        ["OCT2017 /", "oct2017/OCT2017 /"],
        ["CellData/OCT/", "CellData/chest_xray/"],
    ],
)
def test_oct2017(tree, tops):
    root = tree([top + file for top in tops for file in KERMANY_FILES])
    assert rows(root, "split", "label", "patient") == sorted(row[:3] for row in KERMANY)


def test_a_trailing_space_need_not_be_typed(tree):
    root = tree(KERMANY_FILES, "OCT2017 ")
    assert len(rows(str(root).strip())) == len(KERMANY)


@pytest.mark.parametrize("start", ["", "OCTDL", "OCTDL_labels.csv"])
def test_octdl(tree, start):
    table = (
        "file_name,disease,subcategory,condition,patient_id,eye,sex,year,image_width,image_hight\n"
        "amd_1047099_1,AMD,late,MNV,1047099,OD,0,0,1101,410\n"
        "no_2000001_1,NO,,,2000001,0,F,1950,1101,410\n"
    )
    files = ["OCTDL/AMD/amd_1047099_1.jpg", "OCTDL/NO/no_2000001_1.jpg"]
    source = tree({**dict.fromkeys(files, ""), "OCTDL_labels.csv": table}) / start
    assert rows(source, "label", "patient", "eye", "sex") == [
        ("AMD", "1047099", "OD", ""),
        ("NO", "2000001", "", "F"),
    ]
    assert rows(source, label="condition", classes=("mnv=wet",)) == [("wet", "1047099")]


def test_a_published_table_does_not_undo_the_users_sorting(tree):
    table = "file_name,disease,patient_id\namd_11_1,AMD,11\namd_12_1,AMD,12\n"
    files = {"mine/dry/amd_11_1.jpg": "", "mine/wet/amd_12_1.jpg": "", "OCTDL_labels.csv": table}
    assert rows(tree(files) / "mine") == [("dry", "11"), ("wet", "12")]


def test_noor(tree):
    folders = ["AMD Part1/AMD (1)", "AMD Part2/AMD (2)", "DME/DME (1)", "Normal/Normal (1)"]
    root = tree([f"{folder}/Image ({k}).TIFF" for folder in folders for k in (1, 2)])
    assert sorted(set(rows(root))) == [
        ("AMD", "AMD (1)"),
        ("AMD", "AMD (2)"),
        ("DME", "DME (1)"),
        ("NORMAL", "Normal (1)"),
    ]
    resorted = tree(["dry/AMD (1)/Image (1).tif", "wet/AMD (2)/Image (1).tif"], "resorted")
    assert rows(resorted) == [("dry", "AMD (1)"), ("wet", "AMD (2)")]


@pytest.mark.parametrize("number", ["1", "1.0"])
@pytest.mark.parametrize("start", ["no table", "", "data_information.csv"])
def test_neh(tree, start, number):
    files = ["CNV/1/OD/000_Normal.jpg", "CNV/1/OS/001_CNV.jpg", "NORMAL/1/000_Normal.tif"]
    table = (
        "Patient ID,Class,Eye,B-scan,Label,Directory\n"
        f"{number},CNV,OD,0,NORMAL,{files[0]}\n{number},CNV,OS,1,CNV,{files[1]}\n"
        f"{number},NORMAL,OD,0,NORMAL,NORMAL/1/000_NOrmal.tif\n"
    )
    source = tree([f"NEH_UT_2021RetinalOCTDataset/{file}" for file in files])
    if start != "no table":
        source = tree({"data_information.csv": table}) / start
    assert rows(source) == [("CNV", "CNV-1"), ("NORMAL", "CNV-1"), ("NORMAL", "NORMAL-1")]
    assert rows(source, label="Class") == [("CNV", "CNV-1")] * 2 + [("NORMAL", "NORMAL-1")]


def test_duke(tree):
    people = [("AMD", "AMD1"), ("AMD", "AMD10"), ("DME", "DME1"), ("NORMAL", "NORMAL1")]
    root = tree([f"Publication_Dataset/{who}/TIFFs/8bitTIFFs/01.tif" for _, who in people])
    assert rows(root) == people


@pytest.mark.parametrize(
    "template",
    ["RetinalOCT_Dataset/{part}/{label}/{lower}_{part}_{n}.jpg", "{label}{n}.jpeg"],
    ids=["OCT-C8", "OCTID"],
)
def test_datasets_without_patients_stop(tree, template):
    labels = ["CSR", "DR", "NORMAL"]
    root = tree(
        [
            template.format(part=part, label=label, lower=label.lower(), n=n)
            for part in ("train", "val", "test")
            for label in labels
            for n in range(1001, 1011)
        ]
    )
    assert sorted(set(rows(root))) == [(label, "") for label in labels]
    with pytest.raises(UserError, match="No part of names such as"):
        require_patients(read_dataset(root))


def test_bids(tree):
    files = [
        "sub-01/ses-1/anat/sub-01_ses-1_T1w.nii.gz",
        "sub-01/ses-2/anat/sub-01_ses-2_T1w.nii.gz",
        "sub-01/ses-1/func/sub-01_ses-1_task-rest_bold.nii.gz",
        "derivatives/sub-01/anat/sub-01_desc-brain_T1w.nii.gz",
        *(f"sub-0{n}/anat/sub-0{n}_T1w.nii.gz" for n in (2, 3, 4)),
    ]
    said = ["CONTROL", "SCHZ", "ADHD", "n/a", "SCHZ"]
    table = "participant_id\tdiagnosis\n" + "".join(
        f"sub-0{n}\t{d}\n" for n, d in enumerate(said, 1)
    )
    root = tree({**dict.fromkeys(files, ""), "participants.tsv": table})
    with pytest.raises(UserError, match="no label for .*sub-04_T1w"):
        require_labels(read_dataset(root))
    assert "1 of its rows has no scan" in " ".join(read_dataset(root).notes)
    assert rows(root, classes=("control", "schz")) == [("CONTROL", "sub-01")] * 2 + [
        ("SCHZ", "sub-02")
    ]
    tree({"participants.tsv": table + "sub-06\tSCHZ\textra\n"})
    with pytest.raises(UserError, match="Row 7 of .*participants.tsv"):
        read_dataset(root)


def save_octmnist(folder):
    arrays = {}
    for part, labels in {"train": [0, 3], "val": [1], "test": [2]}.items():
        arrays[f"{part}_images"] = np.zeros((len(labels), 28, 28), np.uint8)
        arrays[f"{part}_labels"] = np.array(labels)[:, None]
    np.savez(folder / "octmnist.npz", **arrays)


def test_medmnist(tmp_path):
    save_octmnist(tmp_path)
    expected = [
        (0, "train", "CNV"),
        (1, "train", "NORMAL"),
        (2, "val", "DME"),
        (3, "test", "DRUSEN"),
    ]
    assert rows(tmp_path, "frame", "split", "label") == expected
    np.savez(tmp_path / "other.npz", x=[1])
    with pytest.raises(UserError, match="not a MedMNIST file"):
        read_dataset(tmp_path / "other.npz")


@pytest.mark.parametrize("template", ["{s}/{c}", "{c}/{s}", "{c}_{s}", "{s}_{c}", "x/{s} set/{c}"])
def test_split_folders(tree, template):
    expected = [(part, label) for part in ("test", "train") for label in ("cat", "dog")]
    root = tree([template.format(s=part, c=label) + "/1.png" for part, label in expected])
    assert rows(root, "split", "label") == expected


def test_folders_that_may_not_be_classes_are_offered(tree):
    root = tree(["group1/a.png", "group2/a.png"])
    with pytest.raises(UserError, match="--label: folder"):
        require_labels(read_dataset(root))
    assert rows(root, "label", label="folder") == [("group1",), ("group2",)]


def test_litter_is_never_data_and_other_files_are_counted(tree):
    litter = [".DS_Store", "dry/._a.png", "dry/Thumbs.db", "__MACOSX/dry/a.png", "README.png"]
    litter += ["dry/.ipynb_checkpoints/a-checkpoint.png", "dry/a.png:Zone.Identifier"]
    root = tree(["dry/a.png", "wet/b.PNG", "masks/a.png", "wet/notes.docx", *litter])
    (root / "wet/loop").symlink_to(root)
    dataset = read_dataset(root)
    assert [Path(path).name for path in dataset.manifest["path"]] == ["a.png", "b.PNG"]
    assert "1 .docx" in dataset.notes[1] and "masks and thumbnails: 1" in dataset.notes[0]


def test_a_table_in_the_folder_gives_labels_and_patients(tree):
    table = "Image,Diagnosis,Patient ID\na,dry,1\nb,wet,2\n"
    root = tree({"images/a.png": "", "images/b.png": "", "labels.csv": table})
    assert rows(root) == [("dry", "1"), ("wet", "2")]
    tree({"old.csv": table.replace("wet", "dry")})
    with pytest.raises(UserError, match="labels.csv, old.csv disagree on the label of .*b.png"):
        read_dataset(root)


def test_a_patients_diagnosis_does_not_replace_a_scans_class(tree):
    files = dict.fromkeys(["dry/P1/a.png", "wet/P1/b.png", "wet/P2/a.png"], "")
    root = tree({**files, "patients.csv": "patient,diagnosis\n1,AMD\n2,PCV\n"})
    assert rows(root) == [("dry", "P1"), ("wet", "P1"), ("wet", "P2")]
    assert rows(root, label="diagnosis") == [("AMD", "P1"), ("AMD", "P1"), ("PCV", "P2")]


@pytest.mark.parametrize(
    ("files", "message"),
    [([], "no scans"), (["a.zip"], "Unpack a.zip"), (["config.json", "split.csv"], "results")],
)
def test_a_folder_without_scans(tree, files, message):
    with pytest.raises(UserError, match=message):
        read_dataset(tree(files))


@pytest.fixture
def kaggle(tree, monkeypatch):
    monkeypatch.chdir(tree([], "working"))
    monkeypatch.setattr(known, "KAGGLE_INPUT", tree([], "input"))
    for client in ("kagglehub", "medmnist"):
        monkeypatch.setitem(sys.modules, client, None)


@pytest.mark.parametrize("mount", ["kermany2018", "datasets/paultimothymooney/kermany2018"])
def test_a_known_name_is_found_on_kaggle(kaggle, tree, mount):
    tree([f"{mount}/OCT2017 /{file}" for file in KERMANY_FILES], "input")
    assert len(rows("oct2017")) == len(KERMANY)


def test_a_known_name_is_downloaded(kaggle, tree, monkeypatch):
    download = tree(KERMANY_FILES, "download")
    handles = {"paultimothymooney/kermany2018": str(download)}
    monkeypatch.setitem(sys.modules, "kagglehub", SimpleNamespace(dataset_download=handles.get))
    assert len(rows("OCT2017")) == len(KERMANY)
    save_octmnist(download)
    client = SimpleNamespace(OCTMNIST=lambda **_: SimpleNamespace(root=download))
    monkeypatch.setitem(sys.modules, "medmnist", client)
    assert len(rows("octmnist")) == 4


@pytest.mark.parametrize("name", known.KNOWN)
def test_a_known_name_that_cannot_be_had_says_where_to_get_it(kaggle, name):
    with pytest.raises(UserError, match="extra.*get it from https://"):
        read_dataset(name)


def test_the_demo_is_marked_synthetic_and_knows_its_lesions(tmp_path):
    dataset = read_dataset(write_demo(tmp_path, patients=6, scans=2))
    manifest = dataset.manifest
    assert dataset.synthetic
    assert manifest.groupby("patient").size().tolist() == [2] * 6
    assert [lesion_mask(p).any() for p in manifest["path"]] == list(manifest["label"] != "normal")
    assert read_dataset(manifest[["path", "label", "patient"]]).synthetic


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "label", "counts"),
    [
        ("oct2017", None, (1000, 633, 4)),
        ("oct2017.csv", None, (1000, 633, 4)),
        ("octdl", None, (1663, 656, 7)),
        ("amd.csv", None, (1062, 369, 3)),
        ("ixi", "sex", (60, 60, 2)),
    ],
)
def test_real_data(real_data, name, label, counts):
    manifest = read_dataset(real_data / name, DataOptions(label=label)).manifest
    assert tuple(manifest[["path", "patient", "label"]].nunique()) == counts
