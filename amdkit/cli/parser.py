"""The commands and their flags. A flag that is not given is not passed on."""

import argparse
import dataclasses
from typing import Any, NoReturn

import amdkit
from amdkit.api.options import EvaluateOptions
from amdkit.data.options import DataOptions
from amdkit.models.registry import NETWORKS, RETINA_MODEL
from amdkit.settings import flag, kind_of
from amdkit.training.recipe import FusionOptions, Recipe, ReportOptions, SplitOptions, recipe_names
from amdkit.training.strategy import STRATEGIES

DATA = "a folder of scans, a manifest, a known dataset's name, or demo"
RUN = "a folder that `amdkit train` wrote"
GROUPS = {
    DataOptions: "reading the data",
    SplitOptions: "splitting",
    Recipe: "training",
    FusionOptions: "gradcam-fusion",
    ReportOptions: "the report",
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(argument_default=argparse.SUPPRESS, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")

    def add_settings(self, settings: type) -> None:
        """A flag for each field of a dataclass, grouped by the class that declares it."""
        fields = {field.name: field for field in dataclasses.fields(settings)}
        owners = [owner for owner in (*GROUPS, settings) if issubclass(settings, owner)]
        for owner in dict.fromkeys(owners):
            group = self.add_argument_group(GROUPS.get(owner, "more"))
            for name in owner.__annotations__:
                group.add_argument(flag(name), **_argument(fields[name]))


def _argument(field: dataclasses.Field) -> dict[str, Any]:
    kind, several = kind_of(field)
    about: str = field.metadata["about"]
    default: Any = field.default

    def shown(value: Any) -> Any:
        return " ".join(map(str, value)) if several else "yes" if value is True else value

    if default:
        about += f" (default: {shown(default)})"
    if field.name in (own := NETWORKS[RETINA_MODEL].settings):
        about += f" ({RETINA_MODEL}: {shown(own[field.name])})"
    if kind is bool:
        return {
            "action": argparse.BooleanOptionalAction if default else "store_true",
            "help": about,
        }
    metavar = "|".join(field.metadata["choices"]) or field.metadata["metavar"]
    repeatable = {"nargs": "+", "action": "extend"} if several else {}
    return {"type": kind, "metavar": metavar, "help": about, **repeatable}


def _job(command: Parser) -> None:
    """The flags of the commands that train."""
    command.add_argument("--data", required=True, metavar="DATA", help=DATA)
    command.add_argument("--out", required=True, metavar="DIR", help="a new folder for the results")
    command.add_argument("--strategy", choices=STRATEGIES, help="the devices (default: auto)")
    command.add_argument(
        "--max-time", metavar="DURATION", help="have the results written by then, as in 8h"
    )


def _recipe(command: Parser) -> None:
    names = ", ".join(recipe_names())
    command.add_argument("--recipe", metavar="NAME_OR_FILE", help=f"a TOML file, or one of {names}")
    command.add_settings(Recipe)


def _train(command: Parser) -> None:
    _job(command)
    command.add_argument(
        "--resume",
        nargs="?",
        const=True,
        metavar="FROM",
        help="carry on with the run in --out, or with a copy of the run FROM",
    )
    _recipe(command)


def _audit(command: Parser) -> None:
    command.add_argument("data", metavar="DATA", help=DATA)
    command.add_argument("--json", action="store_true", help="print everything, as JSON")
    command.add_argument("--out", metavar="PAGE.html", help="also write a page with the pictures")
    command.add_argument("--overwrite", action="store_true", help="replace that page")
    command.add_argument("--show-ids", action="store_true", help="put ids and file names on it")
    command.add_argument("--strict", action="store_true", help="exit with 1 if anything is wrong")
    command.add_settings(DataOptions)


def _layers(command: Parser) -> None:
    command.add_argument(
        "--layers", metavar="FILE.py", help="run this file or module first, for custom layers"
    )


def _run_and_scans(command: Parser, run: str = RUN) -> None:
    command.add_argument("run", metavar="RUN", help=run)
    _layers(command)
    command.add_argument("data", metavar="DATA", help=f"one file, {DATA}")
    command.add_settings(DataOptions)


def _predict(command: Parser) -> None:
    _run_and_scans(command, f"{RUN}, or what `amdkit export` wrote")
    command.add_argument("--out", metavar="FILE.csv", help="the table (default: standard output)")
    command.add_argument("--overwrite", action="store_true", help="replace that file")


def _evaluate(command: Parser) -> None:
    command.add_argument("run", metavar="RUN|PREDICTIONS.csv", help=f"{RUN}, or any tool's table")
    command.add_argument("data", nargs="?", metavar="DATA", help=DATA)
    command.add_argument("--out", required=True, metavar="DIR", help="a new folder for the results")
    _layers(command)
    command.add_settings(EvaluateOptions)


def _explain(command: Parser) -> None:
    _run_and_scans(command)
    command.add_argument(
        "--out", required=True, metavar="DIR", help="a new folder for the pictures"
    )
    command.add_argument("--method", metavar="gradcam|gradcam++|scorecam|saliency")
    command.add_argument("--target", metavar="CLASS", help="the class (default: the predicted one)")


def _export(command: Parser) -> None:
    command.add_argument("run", metavar="RUN", help=RUN)
    command.add_argument("--format", required=True, metavar="savedmodel|onnx|litert|openvino")
    command.add_argument(
        "--out", required=True, metavar="PATH", help="a new .onnx, .tflite or .xml file, or folder"
    )
    command.add_argument("--int8", action="store_true", help="quantise it, on training scans")
    command.add_argument(
        "--data", metavar="DATA", help="scans to check it on (default: the run's validation scans)"
    )
    _layers(command)
    command.add_settings(DataOptions)


def _compare(command: Parser) -> None:
    command.add_argument("runs", nargs="+", metavar="RUN", help=f"{RUN}, or any tool's table")
    command.add_argument("--out", required=True, metavar="DIR", help="a new folder for the results")
    command.add_argument("--positive", metavar="CLASS", help="with two classes, the positive one")


def _reproduce(command: Parser) -> None:
    command.add_argument("paper", metavar="PAPER", help="a paper's name, or a recipe file")
    _job(command)
    command.add_argument("--models", nargs="+", metavar="NAME", help="only these rows of its table")
    command.add_argument(
        "--dataset", metavar="NAME", help="which of the paper's datasets to follow"
    )
    command.add_argument("--estimate-only", action="store_true", help="say how long it would take")
    command.add_settings(Recipe)


def _tune(command: Parser) -> None:
    _job(command)
    command.add_argument("--trials", type=int, metavar="N", help="the most trials, of all workers")
    command.add_argument("--storage", metavar="URL", help="a database that workers share")
    command.add_argument("--space", metavar="FILE.toml", help="the settings to search")
    _recipe(command)


def _models(command: Parser) -> None:
    command.add_argument("--json", action="store_true", help="print the list as JSON")


def _cache(command: Parser) -> None:
    command.add_argument("--clear", action="store_true", help="empty it")


COMMANDS = {
    "train": (_train, "Train a model, and test it on patients that it has not seen"),
    "audit": (_audit, "Look for leaks, copies and shortcuts in a dataset"),
    "predict": (_predict, "Label new scans"),
    "evaluate": (_evaluate, "Test a run on other data, or judge a table of predictions"),
    "explain": (_explain, "Draw heatmaps of what a model responds to"),
    "export": (_export, "Write a model as SavedModel, ONNX, LiteRT or OpenVINO"),
    "compare": (_compare, "Compare runs on the same patients"),
    "reproduce": (_reproduce, "Measure a paper's table, with its split and with patients apart"),
    "tune": (_tune, "Search for better training settings, on validation patients"),
    "models": (_models, "List the networks"),
    "cache": (_cache, "Show or clear the cache of decoded images"),
}


def make_parser() -> Parser:
    parser = Parser(
        prog="amdkit",
        description="Classify OCT and MRI scans, with results that hold on new patients. "
        "For research, not diagnosis.",
    )
    parser.add_argument("--version", action="version", version=f"amdkit {amdkit.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_arguments, about) in COMMANDS.items():
        add_arguments(commands.add_parser(name, help=about, description=f"{about}."))
    return parser
