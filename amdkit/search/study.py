"""One worker's part in a study.

A study is a row of numbered places, each filled by one trial. A trial that is stopped or whose
worker dies gives its place up, and the next worker takes it with the same settings.
"""

from __future__ import annotations

import itertools
import json
import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from amdkit.errors import UserError, some_of
from amdkit.search.storage import load_optuna, open_study, shown
from amdkit.search.workers import Watch, beating, this_worker

if TYPE_CHECKING:
    import optuna
    from optuna.trial import FrozenTrial

# Settings that have brought down this many workers are not tried again.
MOST_CRASHES = 2
UNPRUNED_TRIALS = 3
RANDOM_TRIALS = 6
SECONDS_BETWEEN_LOOKS = 0.2


class Pruned(Exception):
    """The trial is behind the others."""


class Unusable(Exception):
    """The trial's settings give no score. The message says why."""


class OutOfTime(Exception):
    """The budget ended first. With more, the trial is run again."""


@dataclass(frozen=True)
class Budget:
    """`trials` and `seconds` count all that the study has ever done. `deadline` is this worker's
    own, on `time.monotonic`'s clock. The seconds of a worker that only helps are not `charged`."""

    trials: float = math.inf
    seconds: float = math.inf
    deadline: float = math.inf
    charged: bool = True


@dataclass(frozen=True)
class Outcome:
    """`state` is complete, pruned, failed, running or stopped."""

    place: int
    state: str
    score: float | None
    seconds: float
    facts: dict[str, Any]

    @property
    def settled(self) -> bool:
        return self.state not in ("running", "stopped")


@dataclass
class Trial:
    """What an objective is given. `facts` are kept with the outcome."""

    place: int
    deadline: float
    optuna: optuna.Trial
    facts: dict[str, Any] = field(default_factory=dict)

    def keep(self, name: str, value: Any) -> None:
        """Store a fact at once, so that it outlives this worker."""
        self.facts[name] = value
        self.optuna.set_user_attr("facts", json.loads(json.dumps(self.facts)))

    def is_behind(self, step: int, score: float) -> bool:
        """Report the score so far, and learn whether to give up."""
        self.optuna.report(score, step)
        return self.optuna.should_prune()


def check_same(stored: Mapping[str, Any], job: Mapping[str, Any], where: object) -> None:
    """Refuse to mix scores that cannot be compared."""
    changed = [
        f"the {name} differs"
        if name in ("data", "space")
        else f"{name} was {stored[name]} and is now {value}"
        for name, value in json.loads(json.dumps(job)).items()
        if stored.get(name, value) != value  # An earlier release had fewer settings.
    ]
    if changed:
        raise UserError(
            f"{where} holds another search: {some_of(changed)}. "
            "Repeat the first command, or start afresh in a new place."
        )


class Search:
    """`job` is all that a score depends on. `presets` are the first trials' parameters.

    No trial is pruned before step `prune_from`, or at all if that is None.
    """

    def __init__(
        self,
        storage: str | Path,
        job: Mapping[str, Any],
        presets: Sequence[Mapping[str, Any]],
        *,
        maximise: bool,
        seed: int,
        prune_from: int | None,
    ) -> None:
        self.optuna = load_optuna()
        self.name, self.job, self.presets, self.seed = shown(storage), dict(job), presets, seed
        self.sign, self.watch = 1 if maximise else -1, Watch()
        pruners = self.optuna.pruners
        pruner = (
            pruners.NopPruner()
            if prune_from is None
            else pruners.MedianPruner(UNPRUNED_TRIALS, prune_from)
        )
        self.study = open_study(storage, "maximize" if maximise else "minimize", pruner)
        self._check_job()

    def outcomes(self) -> list[Outcome]:
        """The last trial in each place."""
        latest = {trial.user_attrs["place"]: trial for trial in self._placed()}
        return [_outcome(latest[place]) for place in sorted(latest)]

    def best(self) -> Outcome | None:
        """Of equals, the earliest."""
        complete = [outcome for outcome in self.outcomes() if outcome.state == "complete"]
        return max(complete, key=lambda outcome: self.sign * (outcome.score or 0), default=None)

    def seconds_spent(self) -> float:
        kept = (trial.user_attrs for trial in self._trials())
        return sum(facts.get("seconds", 0.0) for facts in kept if facts.get("charged"))

    def run(self, objective: Callable[[Trial], float], budget: Budget) -> Iterator[Outcome]:
        """Run trials, and yield each. When the last places are with other workers, wait for them.

        The first trial is not held to `budget.seconds`, so that there is always a result.
        """
        while (began := time.monotonic()) < budget.deadline:
            self._bury_the_dead()
            outcomes, left = self.outcomes(), budget.seconds - self.seconds_spent()
            places = budget.trials if left > 0 else 1
            wanted = [outcome for outcome in outcomes if outcome.place < places]
            if sum(outcome.settled for outcome in wanted) >= places:
                return
            if sum(outcome.state != "stopped" for outcome in wanted) >= places:
                time.sleep(SECONDS_BETWEEN_LOOKS)
                continue
            # A worker that was taken for dead has lost its trial, and goes on to another.
            with suppress(self.optuna.exceptions.UpdateFinishedTrialError):
                outcome = self._attempt(objective, places, began, began + left, budget)
                if outcome:
                    yield outcome
                    if outcome.state == "stopped":
                        return

    def _attempt(
        self,
        objective: Callable[[Trial], float],
        places: float,
        began: float,
        spent_at: float,
        budget: Budget,
    ) -> Outcome | None:
        asked, states = self.study.ask(), self.optuna.trial.TrialState
        state, score = states.FAIL, None
        try:
            asked.set_user_attr("worker", this_worker())
            asked.set_user_attr("charged", budget.charged)
            with beating(lambda: asked.set_user_attr("seconds", time.monotonic() - began)):
                if (place := self._take_place(asked, places)) is None:
                    return None
                trial = Trial(place, min(budget.deadline, spent_at if place else math.inf), asked)
                try:
                    score, state = objective(trial), states.COMPLETE
                except Pruned:
                    state = states.PRUNED
                except Unusable as error:  # Optuna learns from pruned trials, not from failed ones.
                    state, trial.facts["problem"] = states.PRUNED, str(error)
                except (OutOfTime, KeyboardInterrupt) as stop:
                    asked.set_user_attr("stopped", True)
                    if isinstance(stop, KeyboardInterrupt):
                        raise
                asked.set_user_attr("facts", trial.facts)
        finally:
            self._finish(asked.number, state, score)
        return _outcome(self._trials()[asked.number])

    def _take_place(self, asked: optuna.Trial, places: float) -> int | None:
        """The lowest free place. Workers choose in the order of Optuna's numbers, as at a bakery's
        counter, which needs no lock that every storage would have to offer."""
        while any(
            trial.state.name == "RUNNING" and "place" not in trial.user_attrs
            for trial in self._trials()[: asked.number]
        ):
            time.sleep(SECONDS_BETWEEN_LOOKS)
            self._bury_the_dead()
        self._check_job()
        taken = {outcome.place for outcome in self.outcomes() if outcome.state != "stopped"}
        place = next(place for place in itertools.count() if place not in taken)
        if place >= places:
            return None
        self.study.sampler = self._sampler(place)
        asked.set_user_attr("job", self.job)
        asked.set_user_attr("place", place)
        return place

    def _sampler(self, place: int) -> Any:
        """Optuna stores no sampler's state, so each place has a seed of its own."""
        earlier = [trial for trial in self._placed() if trial.user_attrs["place"] == place]
        crashes = sum("stopped" not in trial.user_attrs for trial in earlier)
        fixed = self.presets[place] if place < len(self.presets) else {}
        if earlier and not fixed and crashes < MOST_CRASHES:
            fixed = earlier[-1].params
        seed = int(np.random.SeedSequence([self.seed, place, crashes]).generate_state(1)[0])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", self.optuna.exceptions.ExperimentalWarning)
            samplers = self.optuna.samplers
            sampler = samplers.TPESampler(
                seed=seed,
                n_startup_trials=RANDOM_TRIALS,
                multivariate=True,
                group=True,
                constant_liar=True,
            )
            return samplers.PartialFixedSampler(dict(fixed), sampler)

    def _trials(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False)

    def _placed(self) -> list[FrozenTrial]:
        return [trial for trial in self._trials() if "place" in trial.user_attrs]

    def _check_job(self) -> None:
        for first in self._placed()[:1]:
            check_same(first.user_attrs["job"], self.job, self.name)

    def _bury_the_dead(self) -> None:
        for trial in self._trials():
            worker, beat = map(trial.user_attrs.get, ("worker", "seconds"))
            if trial.state.name == "RUNNING" and self.watch.is_dead(trial.number, worker, beat):
                self._finish(trial.number, self.optuna.trial.TrialState.FAIL)

    def _finish(self, number: int, state: Any, score: float | None = None) -> None:
        with suppress(self.optuna.exceptions.UpdateFinishedTrialError):
            self.study.tell(number, score, state, skip_if_finished=True)


def _outcome(trial: FrozenTrial) -> Outcome:
    kept, facts = trial.user_attrs, trial.user_attrs.get("facts", {})
    state = "stopped" if trial.state.name == "FAIL" else trial.state.name.lower()
    state = "failed" if "problem" in facts else state
    return Outcome(kept["place"], state, trial.value, kept.get("seconds", 0.0), facts)
