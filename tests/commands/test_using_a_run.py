import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import amdkit

SCORES = ["p_dry", "p_normal", "p_wet"]


def test_predict_repeats_the_runs_own_predictions(command, run, tmp_path):
    done = command("predict", run.folder, run.folder / "split.csv", "--out", tmp_path / "p.csv")
    table = pd.read_csv(tmp_path / "p.csv").set_index("path").loc[run.predictions["path"]]
    assert done.status == 0 and "93 images" in done.out
    np.testing.assert_allclose(table[SCORES], run.predictions[SCORES], atol=1e-5)
    again = command("predict", run.folder, run.folder / "split.csv", "--out", tmp_path / "p.csv")
    assert again.status == 2 and "--overwrite" in again.err


def test_one_picture_gives_one_answer_in_any_format(command, run, tmp_path):
    picture = Image.open(run.predictions["path"][0])
    picture.convert("RGBA").save(tmp_path / "=colour.png")
    picture.save(tmp_path / "bitmap.bmp")
    Image.fromarray(np.asarray(picture).astype("uint16") * 257).save(tmp_path / "deep.tif")
    table = pd.read_csv(io.StringIO(command("predict", run.folder, tmp_path).out))
    np.testing.assert_allclose(table[SCORES], run.predictions[SCORES].iloc[[0] * 3], atol=1e-5)


def test_an_unfamiliar_picture_is_flagged(command, run, tmp_path):
    board = (np.indices((32, 32)) // 2).sum(axis=0) % 2 * 255
    Image.fromarray(board.astype("uint8")).save(tmp_path / "board.png")
    assert run.predict(tmp_path / "board.png")["unfamiliar"].all()
    done = command("predict", run.folder, tmp_path / "board.png", "--out", tmp_path / "p.csv")
    assert done.out.startswith("1 image: ") and "1 of 1 image is unlike" in done.err
    assert run.predict(run.folder / "predictions.csv")["unfamiliar"].mean() < 0.25


def test_an_external_test_leaves_out_what_the_model_has_seen(run, write_study, tmp_path):
    manifest = write_study(tmp_path / "other", patients=12, seed=1, prefix="q")
    rows = pd.read_csv(manifest)
    split = pd.read_csv(run.folder / "split.csv")
    seen = split[(split["split"] == "train") & (split["label"] == "dry")].iloc[0]
    shutil.copy(seen["path"], manifest.parent / rows["path"][0])
    rows["label"] = rows["label"].map({"dry": "DRUSEN", "wet": "CNV", "normal": "NORMAL"})
    rows.to_csv(manifest, index=False)

    with pytest.raises(amdkit.UserError, match="classes that the model lacks: CNV, DRUSEN"):
        amdkit.evaluate(run, manifest, out=tmp_path / "test")
    classes = {"CNV": "wet", "DRUSEN": "dry", "NORMAL": "normal"}
    results = amdkit.evaluate(run, manifest, out=tmp_path / "test", classes=classes, by="site")
    assert results.metrics["image"]["n"] == 33 and "q000" not in set(results.predictions["patient"])
    assert results.metrics["image"]["accuracy"]["value"] > 0.9
    reasons = pd.read_csv(tmp_path / "test/left_out.csv")["reason"]
    assert sorted(reasons) == ["patient seen in training"] * 2 + ["seen in training"]
    assert f"In its own test ({run.metrics['patient']['n']} patients" in results.report.read_text()


def test_evaluating_on_the_training_data_scores_the_test_patients_only(run, study, tmp_path):
    results = amdkit.evaluate(run, study, out=tmp_path / "test")
    assert set(results.predictions["path"]) == set(run.predictions["path"])
    page = results.report.read_text()
    assert "not an independent source" in page and "External test" not in page
    spared = amdkit.evaluate(run, run.predictions[["path", "label", "patient"]], out=tmp_path / "b")
    assert "not an independent source" in spared.report.read_text()


def test_seen_patients_are_known_in_any_spelling_and_from_the_search(run, write_study, tmp_path):
    split = pd.read_csv(run.folder / "split.csv")
    trained, searched = (split["patient"][split["split"] == s].iloc[0] for s in ("train", "test"))
    search = tmp_path / "search"
    search.mkdir()
    shutil.copy(run.folder / "seen.npz", search)
    split[split["patient"] == searched].assign(split="val").to_csv(search / "split.csv")
    tuned = shutil.copytree(run.folder, tmp_path / "tuned")
    recipe = run.config["recipe"] | {"tuned_on": str(search)}
    (tuned / "config.json").write_text(json.dumps(run.config | {"recipe": recipe}))
    manifest = write_study(tmp_path / "other", patients=6, seed=1, prefix="q")
    rows = pd.read_csv(manifest).replace({"q000": f"P-{int(trained[1:])}", "q001": searched})
    rows.assign(fold=rows["site"]).to_csv(manifest, index=False)

    results = amdkit.evaluate(tuned, manifest, out=tmp_path / "test", by="fold")
    assert set(results.predictions["patient"]) == {"q002", "q003", "q004", "q005"}
    assert list(results.metrics["breakdowns"]["given_fold"]) == ["a", "b"]


@pytest.mark.parametrize("mistake", [{"by": "sight"}, {"units": "sight"}, {"positive": "wet"}])
def test_a_wrong_option_is_refused_before_any_scan_is_read(
    run, study, tmp_path, monkeypatch, mistake
):
    monkeypatch.setattr("amdkit.api.common.load_scans", None)
    with pytest.raises(amdkit.UserError, match="no column 'sight'|exactly two classes"):
        amdkit.evaluate(run, study, out=tmp_path / "test", **mistake)


def test_a_redrawn_report_keeps_the_audit_the_cautions_and_the_heatmaps(run, tmp_path):
    copy = shutil.copytree(run.folder, tmp_path / "copy")
    training = run.config["training"] | {"finished": False}
    (copy / "config.json").write_text(json.dumps(run.config | {"training": training}))
    run.predictions.assign(label="dry").to_csv(copy / "predictions.csv", index=False)
    page = amdkit.evaluate(copy, out=tmp_path / "again").report.read_text()
    assert "Audit of the data" in page and 'alt="Heatmap"' in page and "time limit" in page


def test_a_table_alone_gives_the_runs_metrics(command, run, tmp_path):
    assert command("evaluate", run.folder / "predictions.csv", "--out", tmp_path / "e").status == 0
    metrics = json.loads((tmp_path / "e/metrics.json").read_text())
    assert metrics["patient"]["accuracy"] == run.metrics["patient"]["accuracy"]
    assert (
        "no column 'x'"
        in command("evaluate", tmp_path / "e", "--out", tmp_path / "f", "--by", "x").err
    )
    with pytest.raises(amdkit.UserError, match="give no data"):
        amdkit.evaluate(run.predictions, run.folder / "split.csv", out=tmp_path / "f")


def test_runs_of_other_seeds_compare_and_other_splits_do_not(command, run, study, quick, tmp_path):
    seed = amdkit.train(study, tmp_path / "seed", **quick | {"epochs": 1}, seed=1)
    split = amdkit.train(study, tmp_path / "split", **quick | {"epochs": 1}, split_seed=1)
    assert command("compare", run.folder, seed.folder, "--out", tmp_path / "a").status == 0
    refused = command("compare", run.folder, split.folder, "--out", tmp_path / "b")
    assert refused.status == 2 and "patients" in refused.err


def test_compare_is_told_whose_score_a_lone_column_is(command, tmp_path):
    tables = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for table in tables:
        table.write_text("patient,label,score\n1,wet,0.9\n2,wet,0.4\n3,dry,0.2\n4,dry,0.1\n")
    assert "--positive" in command("compare", *tables, "--out", tmp_path / "c").err
    assert command("compare", *tables, "--out", tmp_path / "c", "--positive", "wet").status == 0
    scores = json.loads((tmp_path / "c/comparison.json").read_text())["patient"]["runs"]["a"]
    assert (scores["sensitivity"]["value"], scores["specificity"]["value"]) == (0.5, 1)


def test_explain_draws_each_scan_at_its_own_aspect_ratio(command, run, tmp_path):
    scan = run.predictions["path"][0]
    done = command("explain", run.folder, scan, "--out", tmp_path / "maps")
    assert done.status == 0 and done.out.startswith("1 heatmap in ")
    (name,) = pd.read_csv(tmp_path / "maps/heatmaps.csv")["heatmap"]
    width, height = Image.open(tmp_path / "maps" / name).size
    assert width / height == pytest.approx(48 / 40, abs=0.01)


def test_what_is_not_a_finished_run_is_named(command, run, tmp_path):
    scan = run.predictions["path"][0]
    assert "not a run folder" in command("predict", tmp_path, scan).err
    copy = shutil.copytree(run.folder, tmp_path / "copy")
    (copy / "model.keras").write_bytes(b"PK")
    assert "cannot be opened" in command("predict", copy, scan).err
    (copy / "config.json").write_text(json.dumps(run.config | {"format_version": 999}))
    assert "newer amdkit" in command("predict", copy, scan).err
