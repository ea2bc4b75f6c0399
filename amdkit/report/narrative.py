"""A report's sentences: what the result shows, and the methods. Each comes from what was run."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from amdkit import __version__
from amdkit.data.b_scans import STRIP_HEIGHT, STRIP_WIDTH
from amdkit.data.medical_formats import NIFTI_SLICES
from amdkit.evaluation.intervals import RESAMPLES
from amdkit.evaluation.wording import levels_of, listed, mcnemar_note, number
from amdkit.words import count, plural

Facts = Mapping[str, Any]
POOLING = {
    "mean": "the class with the highest mean probability over their scans",
    "threshold": "made by applying the threshold to their scans' mean probability",
    "vote": "the class predicted for most of their scans",
}
SPELLINGS = {"adamw": "AdamW", "adam": "Adam", "sgd": "SGD"}
SPELLINGS |= {"keras": "Keras", "tensorflow": "TensorFlow", "jax": "JAX"}
CLASSIFIERS = {
    "svm": "a support vector machine",
    "xgboost": "XGBoost",
    "adaboost": "AdaBoost",
    "forest": "a random forest",
    "dense": "a dense network",
}
STRIP = (
    f"about {STRIP_HEIGHT:.0%} of the scan's height and the middle {STRIP_WIDTH:.0%} of its width"
)
RETINA_NETWORK = (
    "It made each scan grey, blacked out white borders at the top and bottom, and shifted the "
    "columns to level the retina along its smoothed centre of brightness. It read only a strip "
    f"around that line, {STRIP}, scaled to zero mean and about unit variance. The strip passed "
    "through the first three stages of ConvNeXt-Atto and global max pooling."
)
DEVICE_AUGMENTATION = (
    "The device augmentation imitated other OCT scanners: it stretched or shrank each scan by a "
    "random factor of up to 1.8 across and 1.4 down, changed its gamma by up to 1.8 and its gain "
    "by up to 1.25, and filled the empty borders with white."
)


def _span(values: Any, form: str = "g") -> str:
    """One value, or the range of the folds' values."""
    ends = (min(values), max(values)) if isinstance(values, list) else (values,)
    return " to ".join(dict.fromkeys(format(end, form) for end in ends))


def _overlaps(config: Facts) -> bool:
    return bool((config.get("external") or {}).get("same_source"))


def _reads_a_strip(config: Facts) -> bool:
    recipe = config.get("recipe") or {}
    return "retina-convnext" in (recipe.get("model"), recipe.get("backbone"))


def design_of(config: Facts) -> str:
    if not config:
        return "Predictions table"
    if config.get("external"):
        return "Test on overlapping data" if _overlaps(config) else "External test"
    folds = len(config.get("folds") or ())
    return f"{folds}-fold cross-validation" if folds else "Held-out test"


def what_it_shows(metrics: Facts, config: Facts) -> str:
    unit = "patient" if metrics["patient"] else "scan"
    level = metrics["patient"] or metrics["image"]
    accuracy = level["accuracy"]
    right = round(accuracy["value"] * level["n"])
    text = f"The model was right for {right:,} of {count(level['n'], unit)}"
    if metrics["synthetic"]:
        text += ", all of them generated."
    elif metrics["split_by"] == "image":
        text += ", in a split by image."
    elif not config or not metrics["patient"]:
        text += "."
    else:
        if config.get("external") and not _overlaps(config):
            text += " from a separate dataset."
        elif config.get("folds") and not config.get("external"):
            text += ", each judged by a model that had seen none of their scans."
        else:
            text += " whose scans it had never seen."
        low, high = number(accuracy["low"]), number(accuracy["high"])
        text += f" For new patients like these, its accuracy is likely to be {low} to {high}."
    commonest = max(figures["n"] for figures in level["per_class"].values()) / level["n"]
    text += f" Always giving the commonest class would score {number(commonest)}"
    beaten = accuracy["low"] > commonest
    return text + ("." if beaten else ", and this test does not show that the model does better.")


def what_it_does_not_show(metrics: Facts, config: Facts, audit: Facts) -> str:
    if metrics["synthetic"]:
        text = "Anything about real scans: it shows only that the software runs and learns."
    elif metrics["split_by"] == "image":
        text = "Accuracy on new patients: the model may have learnt to recognise these ones."
    elif not config:
        text = (
            "That these patients were kept out of training, which a table of predictions cannot "
            "prove, or how the model does on another scanner or clinic."
        )
    elif not metrics["patient"]:
        text = "Accuracy on new patients: without ids, nobody can tell whose scans these are."
    elif _overlaps(config):
        text = (
            "How the model does on another scanner or clinic. This data shares scans with the "
            "model's own dataset, so it is not an independent source."
        )
    elif config.get("external"):
        text = "How the model does on scanners, clinics or conditions outside these two datasets."
    else:
        text = (
            "How the model does on another scanner, clinic or mix of conditions. "
            "That takes an external test."
        )
    if flagged := [item["name"] for item in audit.get("shortcuts") or () if item["flagged"]]:
        text += (
            f" Nor does it show that the model reads the anatomy, since the label can be partly "
            f"guessed from {listed(flagged)}."
        )
    if _reads_a_strip(config):
        text += f" The model is blind to anything outside a strip along the retina, {STRIP}."
    return text


def joined_ids(audit: Facts) -> Iterator[str]:
    """Why there are fewer patients than ids."""
    if (linked := audit.get("linked_patients")) and linked["groups"]:
        yield (
            f"Because they shared a picture, {linked['ids']:,} patient ids were counted as "
            f"{count(linked['groups'], 'patient')}."
        )


def slicing(paths: Iterable[str], recipe: Facts) -> Iterator[str]:
    if any(path.lower().endswith((".nii", ".nii.gz")) for path in paths):
        slices = count(recipe.get("slices") or NIFTI_SLICES, f"{recipe.get('plane')} slice")
        yield f"The scans were the central {slices} of each volume."


def cautions(config: Facts) -> Iterator[str]:
    """What holds for every result of this model, or qualifies this test of it."""
    if not (config.get("training") or {}).get("finished", True):
        yield "The time limit stopped training before its last epoch."
    yield from _exclusions(config.get("external") or {})


def methods(metrics: Facts, config: Facts, tested: Iterable[str] = ()) -> str:
    """A paragraph for a paper. `tested` has further sentences on the data that was tested on."""
    if config:
        if external := config.get("external"):
            opening = [
                *_data(metrics, config),
                *_training(metrics, config),
                *_external(external),
                *tested,
            ]
        else:
            opening = [*_data(metrics, config, tested), *_training(metrics, config)]
    else:
        level = metrics["patient"]
        opening = [
            f"Predictions for {count(metrics['image']['n'], 'scan')}"
            + (f" of {count(level['n'], 'patient')}" if level else "")
            + (", all synthetic," if metrics["synthetic"] else "")
            + " were read from a table, which does not record how the model was trained."
        ]
        if metrics["split_by"] == "image":
            opening.append("The data had been split by image, not by patient.")
    return " ".join([*opening, *_statistics(metrics), _software(config)])


def _size(facts: Facts) -> str:
    patients = f" of {count(facts['patients'], 'patient')}" if facts.get("patients") else ""
    return count(facts["images"], "scan") + patients


def _data(metrics: Facts, config: Facts, further: Iterable[str] = ()) -> Iterator[str]:
    data, recipe = config.get("data") or {}, config.get("recipe") or {}
    classes = config.get("classes") or metrics["classes"]
    if data.get("images"):
        kind = "synthetic dataset" if data.get("synthetic") else "dataset"
        yield (
            f"The {kind} {data.get('name', '')} held {_size(data)} in "
            f"{count(len(classes), 'class')} ({', '.join(classes)})."
        )
    yield from further
    by_image = "image" in (recipe.get("split_by"), metrics["split_by"])
    how = "by image, without regard to patients," if by_image else "by patient"
    names = {"train": "training", "val": "validation", "test": "testing"}
    if folds := config.get("folds"):
        yield f"The data was divided {how} into {len(folds)} folds."
        if config.get("external"):
            yield (
                "For each fold, a network was trained and validated on the others. The model "
                "averages their probabilities, and any thresholds."
            )
        else:
            yield (
                "Each fold was predicted by a model trained and validated on the others, and "
                "those predictions were pooled."
            )
    elif splits := data.get("splits"):
        parts = [f"{_size(splits[key])} for {name}" for key, name in names.items() if key in splits]
        yield f"The data was divided {how} into {listed(parts)}."


def _training(metrics: Facts, config: Facts) -> Iterator[str]:
    recipe, training = config.get("recipe") or {}, config.get("training") or {}
    if not recipe.get("model"):
        return
    fusion = training.get("fusion")
    text = f"The backbone, {recipe['backbone']}" if fusion else f"The network, {recipe['model']}"
    text += " with a dense layer of 128 units" if fusion else ""
    text += f" ({training['parameters']:,} parameters)," if training.get("parameters") else ","
    text += f" started from {_start(recipe, training)}"
    if size := recipe.get("image_size"):
        text += f" and took scans resized to {size} × {size} pixels"
    yield text + "."
    if strip := _reads_a_strip(config):
        yield RETINA_NETWORK
    if training.get("epochs_run"):
        epochs = _span(training["epochs_run"])
        text = "The network" if strip else "It"
        text += f" was trained for {epochs} epoch{'' if epochs == '1' else 's'}"
        if optimizer := recipe.get("optimizer"):
            text += f" with {SPELLINGS.get(optimizer, optimizer)}"
        yield text + (f" ({', '.join(used)})." if (used := list(_settings(recipe))) else ".")
    if recipe.get("tuned_on"):
        yield "These settings were chosen by an Optuna search on validation data."
    if augment := recipe.get("augment"):
        yield f"Training scans were augmented ({', '.join(augment).replace('_', ' ')})."
        if "device" in augment:
            yield DEVICE_AUGMENTATION
    if recipe.get("balance") == "bdcgan":
        yield "Rare classes were filled up, in training only, with images generated by a B-DCGAN."
    if training.get("best_epoch"):
        best = "highest validation accuracy"
        best = best if recipe.get("monitor") == "val_accuracy" else "lowest validation loss"
        kept = _span(training["best_epoch"])
        early = int(recipe.get("settle", 0) * (recipe.get("epochs") or 0))
        among = f" after the first {early}" if 0 < early < int(kept.split()[-1]) else ""
        yield f"The epoch with the {best}{among} was kept (epoch {kept})."
    if fusion:
        yield from _fusion(fusion, recipe["classifier"])
    if training.get("temperature"):
        yield (
            "Probabilities were calibrated by temperature scaling on validation data "
            f"(T = {_span(training['temperature'], '.2f')})."
        )
    if (threshold := training.get("threshold")) and isinstance(threshold, Mapping):
        rule = str(threshold.get("rule", ""))
        how = "was fixed in advance"
        if rule[:1].isalpha():
            aim = "Youden's index" if rule.lower() == "youden" else rule.replace("=", " ≥ ")
            how = f"was chosen on validation data ({aim})"
        used = metrics["threshold"] or [threshold["value"]]  # The run stores the folds' mean.
        whose = "Each fold's" if len(used) > 1 else "The"
        yield f"{whose} decision threshold, {_span(used, '.3g')}, {how}."


def _fusion(fusion: Facts, classifier: str) -> Iterator[str]:
    yield (
        "For each scan, a Grad-CAM heatmap of the class that the backbone predicted was "
        "thresholded, and 17 features of its strongest region were joined to the backbone's "
        f"{fusion['pooled']:,} pooled features."
    )
    yield (
        f"On training data alone, they were standardised, ElasticNet kept {fusion['selected']:,} "
        f"({_span(fusion['of_regions'])} of them the region's), and "
        f"{listed(list(CLASSIFIERS.values()))} were fitted."
    )
    if _span(fusion["trials"]) == "1":
        yield (
            "The dense network had the published settings, and its epoch was chosen by balanced "
            "accuracy on validation data."
        )
    else:
        yield (
            "The dense network's layers, units, dropout, L2 penalty, learning rate and epoch were "
            f"chosen by balanced accuracy on validation data, in {_span(fusion['trials'])} trials "
            "of Optuna's TPE sampler that began with the published settings."
        )
    yield f"The results are those of {CLASSIFIERS[classifier].replace('a ', 'the ', 1)}."


def _start(recipe: Facts, training: Facts) -> str:
    if training.get("weights_source"):
        return "ImageNet weights" if recipe["weights"] == "imagenet" else "weights from a file"
    name = recipe["backbone" if training.get("fusion") else "model"]
    own = ":" in name or name.startswith("own-")
    return "the weights that it came with" if own else "random weights"


def _settings(recipe: Facts) -> Iterator[str]:
    for name in ("learning_rate", "weight_decay", "batch_size", "label_smoothing"):
        if recipe.get(name):
            yield f"{name.replace('_', ' ')} {recipe[name]:g}"
    if recipe.get("optimizer") == "sgd":
        yield f"momentum {recipe['momentum']:g}"
    if recipe.get("schedule") == "cosine":
        yield "cosine decay"
    if patience := recipe.get("plateau_patience"):
        stall = count(patience, "epoch")
        yield f"rate multiplied by {recipe['plateau_factor']:g} after {stall} without improvement"
    if recipe.get("warmup_epochs"):
        yield count(recipe["warmup_epochs"], "warm-up epoch")
    if recipe.get("class_weights"):
        yield "classes weighted against their frequency"
    if (freeze := recipe.get("freeze")) not in (None, "none", "0"):
        yield (
            f"the first {count(int(freeze), 'layer')} frozen"
            if freeze.isdecimal()
            else f"layers frozen up to {freeze}"
        )
    if recipe.get("seed") is not None:
        yield f"seed {recipe['seed']}"


def _external(external: Facts) -> Iterator[str]:
    yield f"The model was then tested, unchanged, on the dataset {external.get('name', '')}."
    if renamed := [f"{a} as {b}" for a, b in (external.get("class_map") or {}).items() if a != b]:
        yield f"Its labels were read thus: {listed(renamed)}."
    yield from _exclusions(external)


def _exclusions(external: Facts) -> Iterator[str]:
    reasons = {
        "excluded_seen": "already seen by the model",
        "excluded_same_patient": "of patients whom it had seen, going by their ids",
    }
    if out := [
        f"{count(external[k], 'scan')} {why}" for k, why in reasons.items() if external.get(k)
    ]:
        yield f"The figures exclude {listed(out)}."


def _statistics(metrics: Facts) -> Iterator[str]:
    if metrics["positive"]:
        yield f"The positive class was {metrics['positive']}."
    if patient := metrics["patient"]:
        text = f"A patient's prediction was {POOLING[patient['pooling']]}"
        if patient["mixed_labels"]:
            mixed = count(patient["mixed_labels"], "patient")
            text += f"; where labels differed between scans ({mixed}), the commonest was used"
        yield text + "."
    if metrics["units"]:
        yield f"Figures for {listed([plural(u) for u in metrics['units']])} were pooled likewise."
    yield _intervals(metrics)


def _intervals(metrics: Facts) -> str:
    unit = "patient" if metrics["patient"] else "scan"
    return (
        f"95% intervals came from {RESAMPLES:,} Bayesian bootstrap resamples of {unit}s, each with "
        f"one added {unit}, misclassified for the lower limit and correctly classified for the "
        "upper, which extends the Clopper–Pearson interval."
    )


def comparison_methods(comparison: Facts) -> str:
    levels = levels_of(comparison)
    sizes = listed([count(level["n"], unit) for unit, level in levels.items()])
    sentences = [f"{listed(comparison['runs'])} were compared on the same {sizes}."]
    sentences += [f"The results are marked: {mark}." for mark in comparison["marks"]]
    sentences += [_intervals(comparison), "Differences used the same resamples for both models."]
    sentences.append(mcnemar_note(comparison))
    if len(comparison["runs"]) > 2:
        sentences.append("Its p-values were corrected for the number of pairs by Holm's method.")
    if any(level["folds"] for level in levels.values()):
        sentences.append(
            "Accuracy over folds was compared by the paired t-test, with and without Nadeau and "
            "Bengio's correction, and by Cohen's d for paired samples."
        )
    return " ".join([*sentences, _software({})])


def _software(config: Facts) -> str:
    versions = config.get("versions") or {}
    used = [f"amdkit {config.get('amdkit', __version__)}"]
    used += [
        f"{SPELLINGS[n]} {versions[n]}"
        for n in ("keras", config.get("backend", ""))
        if n in versions
    ]
    return f"The work used {listed(used)}."
