import base64
import io
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from PIL import Image

import amdkit
from amdkit.cli import main
from amdkit.evaluation.metrics import compute_metrics
from amdkit.evaluation.predictions import confident_mistakes, make_predictions
from amdkit.models.registry import RETINA_MODEL
from amdkit.report.audit_page import write_audit_page
from amdkit.report.exports import latex_table
from amdkit.report.figures import Gallery
from amdkit.report.narrative import methods, what_it_does_not_show
from amdkit.report.page import Mistake, write_report
from amdkit.tables import read_table, write_table
from amdkit.training import augment

ODD = ["<script>alert(1)</script>", r"$\frac{a$ | 50%", "=1+1", "_湿性 *b*"]
SECRETS = ("MRN4471", "Smith", "/home/ann")
MARKS = ("synthetic data", "split by image")
AUDIT = {
    "images": 48,
    "patients": 24,
    "synthetic": True,
    "classes": dict.fromkeys(ODD, 12),
    "findings": [{"level": "leak", "text": "2 patients have scans in more than one split."}],
    "notes": ["Skipped /home/ann/Jo Smith/notes.png of patient MRN4471-03."],
    "patients_in_several_splits": ["MRN4471-03"],
    "unreadable": ["/home/ann/Smith/<b>.png"],
}


class Page(HTMLParser):
    """What a browser would show, and the text of each figure."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.text, self.links = set(), "", []
        self.feed(source)
        pictures = [base64.b64decode(link.partition(",")[2]) for link in self.links]
        self.photos = [picture for picture in pictures if not picture.startswith(b"<?xml")]
        self.figures = [
            " ".join(ElementTree.fromstring(picture).itertext())
            for picture in pictures
            if picture not in self.photos
        ]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def page_at(path):
    return Page(path.read_text(encoding="utf-8"))


def predictions(seed=0, classes=ODD, **columns):
    patient = np.arange(48) // 2
    rows = pd.DataFrame(
        {
            "path": [f"/home/ann/Smith/<i>{index}.png" for index in range(48)],
            "patient": [f"MRN4471-{index:02}" for index in patient],
            "label": np.array(classes)[patient % len(classes)],
            "fold": (patient % 3).astype(str),
        }
    )
    scores = np.random.default_rng(seed).dirichlet(np.ones(len(classes)), 48)
    return make_predictions(rows.assign(**columns), scores, classes)


def scan():
    picture = Image.new("L", (60, 30), 90)
    picture.info["comment"] = b"Smith"
    return picture


@pytest.fixture
def no_drawing(monkeypatch):
    monkeypatch.setattr(
        Gallery, "add", lambda self, name, *_: self.pictures.update({name: "data:,"})
    )


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    table = predictions(synthetic="yes", split_by="image").assign(fold="")
    history = {"epoch": [1, 2], "loss": [1, 0.5], "accuracy": [0.4, 0.8], "val_loss": [1, 0.7]}
    write_report(
        folder,
        table,
        compute_metrics(table, by=["patient"]),
        config={
            "recipe": {"model": "resnet18", "weights": "/home/ann/w.keras"},
            "data": {"name": "/home/ann/clinic.csv", "images": 48, "notes": ["Read /home/ann/x."]},
        },
        history=pd.DataFrame(history),
        audit=AUDIT,
        mistakes=[Mistake(r, scan(), scan()) for r in confident_mistakes(table).to_dict("records")],
    )
    return folder


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    runs = {name: predictions(seed) for seed, name in enumerate(ODD)}
    runs[ODD[0]] = predictions(synthetic="yes", split_by="image")
    return amdkit.compare(runs, out=tmp_path_factory.mktemp("comparison")).report.parent


@pytest.fixture(params=["report", "comparison"])
def folder(request):
    return request.getfixturevalue(request.param)


def test_a_page_is_self_contained_and_odd_names_stay_text(folder):
    page = page_at(folder / "report.html")
    assert all(link.startswith("data:image/") for link in page.links)
    assert page.tags.isdisjoint({"script", "link", "iframe"})
    assert all(name in page.text for name in ODD)
    assert all(name in figure for name in ODD[1:] for figure in page.figures[:2])


def test_odd_names_stay_text_in_tables(folder):
    name, column = (
        ("runs", "run") if (folder / "comparison.json").exists() else ("classes", "class")
    )
    stem = folder / "tables" / name
    assert set(read_table(stem.with_suffix(".csv"))[column]) == set(ODD)
    assert ",'=1+1," in stem.with_suffix(".csv").read_text(encoding="utf-8")
    markdown = stem.with_suffix(".md").read_text(encoding="utf-8")
    rendered = Page(MarkdownIt().enable("table").render(markdown))
    assert rendered.tags == {"table", "thead", "tbody", "tr", "th", "td", "p"}
    assert all(name in rendered.text for name in ODD)
    latex = stem.with_suffix(".tex").read_text(encoding="utf-8")
    assert r"\$\textbackslash{}frac\{a\$ \textbar{} 50\%" in latex


def test_latex_cells_cannot_start_a_command_or_a_column():
    latex = latex_table([["a&b", "c\nd"], ["[1]_#", r"\input{x}^~"]], ["5%"])
    assert r"a\&b & c d \\" in latex
    assert (
        r"{[}1{]}\_\# & \textbackslash{}input\{x\}\textasciicircum{}\textasciitilde{} \\" in latex
    )
    assert r"\caption{5\%}" in latex


def test_nothing_that_gets_sent_around_holds_an_id_or_a_path(folder):
    page = page_at(folder / "report.html")
    files = [*folder.glob("tables/*"), *folder.glob("figures/*"), folder / "report.html"]
    contents = [*(f.read_bytes() for f in files), *page.photos, *map(str.encode, page.figures)]
    for secret in (*SECRETS, str(folder)):
        assert not any(secret.encode() in content for content in contents)


def test_marks_are_on_the_page_and_every_figure_and_table(folder):
    page = page_at(folder / "report.html")
    tables = [path.read_text(encoding="utf-8") for path in folder.glob("tables/*")]
    assert len(tables) >= 6 and len(page.figures) >= 2
    for text in (page.text, *page.figures, *tables):
        assert all(mark in text.lower() for mark in MARKS)


def test_figures_and_tables_are_saved_for_a_paper(report, comparison):
    def names(folder):
        return {path.name for path in folder.iterdir()}

    def each(stems, suffixes):
        return {f"{stem}.{suffix}" for stem in stems.split() for suffix in suffixes.split()}

    assert names(report / "figures") == each("confusion roc calibration training", "png pdf")
    assert names(comparison / "figures") == each("accuracy radar roc", "png pdf")
    tables = each("runs differences mcnemar folds fold_summary", "csv md tex")
    assert names(comparison / "tables") == tables
    assert Image.open(report / "figures/roc.png").info["dpi"][0] == pytest.approx(300, abs=0.1)
    photos = page_at(report / "report.html").photos
    assert [Image.open(io.BytesIO(photo)).size for photo in photos] == [(60, 30)] * 16


def test_the_methods_say_what_ran():
    found = compute_metrics(predictions(classes=["dry", "wet"]).assign(fold=""), positive="wet")
    recipe = {"model": "resnet18", "weights": "imagenet", "optimizer": "sgd", "momentum": 0.9}
    training = {"epochs_run": [7, 9], "best_epoch": [3, 5], "weights_source": "timm"}
    training["threshold"] = {"value": 0.31, "rule": "sensitivity=0.95"}
    config = {"recipe": recipe | {"freeze": "none"}, "training": training, "folds": ["0", "1"]}
    text = methods(found, config)
    for fact in (
        "divided by patient into 2 folds",
        "started from ImageNet weights",
        "7 to 9 epochs with SGD (momentum 0.9).",
        "threshold, 0.31, was chosen on validation data (sensitivity ≥ 0.95)",
    ):
        assert fact in text
    by_fold = methods(found | {"threshold": [0.12, 0.5]}, config)
    assert "Each fold's decision threshold, 0.12 to 0.5, was chosen" in by_fold
    assert "averages their probabilities" in methods(found, config | {"external": {"name": "x"}})
    assert "random weights" in methods(found, config | {"training": {}})
    assert "does not record how the model was trained" in methods(found, {})


def test_the_report_says_what_the_b_scan_default_does_and_cannot_see():
    found = compute_metrics(predictions().assign(fold=""))
    recipe = {"model": RETINA_MODEL, "augment": ["flip", "device"], "epochs": 20, "settle": 0.75}
    config = {"recipe": recipe, "training": {"epochs_run": 20, "best_epoch": 17}}
    text = methods(found, config)
    for fact in (
        "read only a strip",
        "{} across and {} down".format(*augment.DEVICE_ZOOM),
        f"gamma by up to {augment.DEVICE_GAMMA} and its gain by up to {augment.MOST_GAIN}",
        "loss after the first 15 was kept (epoch 17)",
    ):
        assert fact in text
    assert "blind to anything outside a strip" in what_it_does_not_show(found, config, {})
    stopped = {"recipe": recipe, "training": {"epochs_run": 9, "best_epoch": 7}}
    assert "loss was kept (epoch 7)" in methods(found, stopped)
    other = config | {"recipe": {"model": "resnet18", "augment": ["flip"]}}
    text = methods(found, other) + what_it_does_not_show(found, other, {})
    assert "strip" not in text and "device" not in text


def test_the_methods_explain_slices_joined_ids_and_tuning(tmp_path, no_drawing):
    table = predictions(classes=["dry", "wet"]).assign(path=[f"{n}.nii.gz" for n in range(48)])
    config = {"recipe": {"model": "resnet18", "plane": "axial", "tuned_on": "/home/ann/search"}}
    audit = AUDIT | {"linked_patients": {"ids": 5, "groups": 2}}
    page = write_report(tmp_path, table, compute_metrics(table), config=config, audit=audit)
    for fact in ("central 32 axial slices", "5 patient ids were counted as 2", "Optuna search"):
        assert fact in page_at(page).text


@pytest.mark.parametrize("show_ids", [False, True])
def test_the_audit_page_shows_ids_only_when_asked(tmp_path, show_ids):
    first, second = predictions().to_dict("records")[1:3]
    examples = [("identical", first, second, scan(), scan())]
    page = page_at(write_audit_page(tmp_path / "audit.html", AUDIT, examples, show_ids))
    assert [secret in page.text for secret in SECRETS] == [show_ids] * 3
    assert ("/home/ann/Smith/<i>1.png" in page.text) == show_ids
    assert "Identical, across patients and labels" in page.text
    assert "Synthetic data" in page.text and "script" not in page.tags


def test_evaluate_and_compare_from_the_command_line(tmp_path, capsys, no_drawing):
    for seed, name in enumerate("ab"):
        write_table(predictions(seed, ["dry", "wet"]), tmp_path / f"{name}.csv")
        options = ["--out", str(tmp_path / name), "--positive", "wet", "--show-ids"]
        assert main(["evaluate", str(tmp_path / f"{name}.csv"), *options]) == 0
    text = page_at(tmp_path / "a/report.html").text
    patient = json.loads((tmp_path / "a/metrics.json").read_text())["patient"]
    assert f"Sensitivity to wet{patient['sensitivity']['value']:.1%}" in text
    assert "MRN4471" in text and "This page holds patient ids" in text

    runs = [str(tmp_path / "a"), str(tmp_path / "b.csv")]
    assert main(["compare", *runs, "--out", str(tmp_path / "both")]) == 0
    found = json.loads((tmp_path / "both/comparison.json").read_text())
    assert (found["runs"], found["positive"]) == (["a", "b"], "wet")
    assert found["patient"]["runs"]["a"]["sensitivity"] == patient["sensitivity"]
    assert re.search(r"McNemar.*patients as independent", capsys.readouterr().out)

    write_table(predictions(0, ["dry", "wet"])[2:], tmp_path / "fewer.csv")
    for others in ([], [runs[0]], [str(tmp_path / "fewer.csv")], [str(tmp_path / "both")]):
        assert main(["compare", runs[0], *others, "--out", str(tmp_path / "refused")]) == 2
    assert not (tmp_path / "refused").exists()


def test_the_barest_tables_get_their_pages(tmp_path):
    table = pd.DataFrame({"file": list("wxyz"), "label": list("aabb"), "predicted": list("aaaa")})
    for results in (
        amdkit.evaluate(table, out=tmp_path / "one"),
        amdkit.compare(table, table.assign(predicted=list("bbaa")), out=tmp_path / "two"),
    ):
        text = page_at(results.report).text
        assert "No patient ids" in text and "undefined" in text
        assert not re.search(r"\b(nan|None)\b", text)
