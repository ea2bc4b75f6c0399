"""A search space: for each setting, a list of values or a range."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from amdkit.errors import UserError
from amdkit.files import PathLike, read_toml

if TYPE_CHECKING:
    import optuna

# Up to this many combinations are each tried once, since a sampler would repeat some.
LARGEST_GRID = 32


@dataclass(frozen=True)
class Choice:
    """Optuna stores a value's position, so a value may itself be a list."""

    values: tuple[Any, ...]

    def suggest(self, trial: optuna.Trial, name: str) -> Any:
        return self.values[trial.suggest_categorical(name, range(len(self.values)))]

    def param(self, value: Any) -> Any:
        return self.values.index(value) if value in self.values else None

    def including(self, value: Any) -> Choice:
        return Choice(tuple(dict.fromkeys((*self.values, value))))


@dataclass(frozen=True)
class Range:
    low: Any
    high: Any
    log: bool = False

    def suggest(self, trial: optuna.Trial, name: str) -> Any:
        if isinstance(self.low, int):
            return trial.suggest_int(name, self.low, self.high, log=self.log)
        value = trial.suggest_float(name, self.low, self.high, log=self.log)
        return min(max(float(f"{value:.4g}"), self.low), self.high)  # More digits mean nothing.

    def param(self, value: Any) -> Any:
        return value if value is not None and self.low <= value <= self.high else None

    def including(self, value: Any) -> Range:
        return Range(min(self.low, value), max(self.high, value), self.log)


Space = dict[str, Choice | Range]


def value_text(value: Any) -> Any:
    return ("+".join(value) or "none") if isinstance(value, tuple | list) else value


def describe(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value_text(value)}" for name, value in values.items())


def first_trials(space: Space, start: Mapping[str, Any]) -> tuple[list[dict[str, Any]], float]:
    """The parameters to begin with, and how many trials the space has room for.

    The first has the values of `start`, as far as the space holds them.
    """
    params = {name: part.param(start[name]) for name, part in space.items()}
    first = {name: param for name, param in params.items() if param is not None}
    sizes = [len(part.values) for part in space.values() if isinstance(part, Choice)]
    if len(sizes) < len(space):
        return [first], math.inf
    if math.prod(sizes) > LARGEST_GRID:
        return [first], math.prod(sizes)
    grid = [dict(zip(space, row, strict=True)) for row in itertools.product(*map(range, sizes))]
    random.Random(0).shuffle(grid)
    return sorted(grid, key=lambda row: not first.items() <= row.items()), len(grid)


def read_space(source: PathLike | Mapping[str, Any], checked: Callable[[str, Any], Any]) -> Space:
    """`checked` gives a setting's value in its proper type, or refuses it."""
    if not isinstance(source, Mapping):
        path = Path(source).expanduser()
        if not path.is_file():
            raise UserError(f"There is no file {path}. Give --space a TOML file.")
        source = read_toml(path)
    return {name: _part(name, source[name], checked) for name in sorted(source)}


def _part(name: str, given: Any, checked: Callable[[str, Any], Any]) -> Choice | Range:
    if isinstance(given, list | tuple) and given:
        return Choice(tuple(dict.fromkeys(checked(name, value) for value in given)))
    if not isinstance(given, Mapping) or set(given) - {"log"} != {"low", "high"}:
        raise UserError(
            f"In the space, {name} is {given!r}. Give a list of values, or a range such as "
            "{ low = 1e-5, high = 1e-2, log = true }."
        )
    low, high, log = checked(name, given["low"]), checked(name, given["high"]), given.get("log")
    if type(low) not in (int, float):
        raise UserError(f"In the space, {name} is not a number, so give it a list of values.")
    if low >= high or not isinstance(log, bool | None) or (log and low <= 0):
        raise UserError(
            f"In the space, {name} needs a low that is below its high. "
            "log is true or false, and if true, the low must be above 0."
        )
    return Range(low, high, bool(log))
