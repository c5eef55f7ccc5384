"""Training candidates one after another, and stopping those that fall behind."""

import math
import time
from dataclasses import dataclass, field

from torch.nn import Module

from pyg_fairhet.training.auto.candidates import Candidate

VALIDATE_EVERY = 5
LEAST_EPOCHS = 10  # A candidate that is cut off sooner has not learnt enough to be used.
_CHECKPOINTS = (30, 60, 120)


class Stop(Exception):
    """Ends a call of ``fit``, which then leaves the best weights so far in its model."""


@dataclass
class Trial:
    """One candidate's training.

    Attributes:
        candidate: The network and its settings.
        status: ``"finished"``, ``"dropped"`` for falling behind, ``"out of time"``,
            ``"interrupted"`` or ``"diverged"``.
        score: The best validation score: AUC, accuracy, R², or ``fair_utility`` given ``fairness``.
        weight: Its share of the final model.
        seconds: The time spent on it.
        history: As from :func:`fit`.
    """

    candidate: Candidate
    status: str = "finished"
    score: float = -math.inf
    weight: float = 0.0
    seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list, repr=False)
    network: Module = field(default_factory=Module, repr=False)

    @property
    def is_usable(self) -> bool:
        """Whether it may be part of the blend."""
        return self.status not in ("dropped", "diverged") and len(self.history) >= LEAST_EPOCHS

    def best_epoch(self) -> int:
        """The epoch with the best score."""
        return int(max(self.history, key=_score)["epoch"])

    def best_score(self, epochs: int) -> float:
        """The best score within the first ``epochs``."""
        return max(map(_score, self.history[:epochs]), default=-math.inf)


@dataclass
class Race:
    """The trials so far, and the rules that stop the one that is running.

    Attributes:
        deadline: The reading of ``time.perf_counter`` by which all training ends.
        num_val: The number of validation items, which says how much of a lead is chance.
    """

    deadline: float
    num_val: int
    trials: list[Trial] = field(default_factory=list)

    def start(self, candidate: Candidate) -> Trial:
        """Begin a trial. It may take half of the time that is left."""
        self._started = time.perf_counter()
        self.trials.append(Trial(candidate))
        return self.trials[-1]

    def record(self, row: dict[str, float]) -> None:
        """Add an epoch to the running trial, and raise ``Stop`` if it is to end."""
        trial, now = self.trials[-1], time.perf_counter()
        trial.history.append(row)
        trial.score, trial.seconds = max(trial.score, _score(row)), now - self._started
        epochs = len(trial.history)
        had_its_share = epochs >= LEAST_EPOCHS and now > (self._started + self.deadline) / 2
        if had_its_share or now > self.deadline:
            trial.status = "out of time"
        elif epochs in _CHECKPOINTS and self._is_behind(trial, epochs):
            trial.status = "dropped"
        if trial.status != "finished":
            raise Stop

    def leaders(self) -> list[Trial]:
        """The usable trials, best first."""
        usable = [trial for trial in self.trials if trial.is_usable]
        return sorted(usable, key=lambda trial: trial.score, reverse=True)

    def standard_error(self, score: float) -> float:
        """That of a validation score, taken as a share of the items."""
        share = min(max(score, 0.01), 0.99)
        return math.sqrt(share * (1 - share) / self.num_val)

    def _is_behind(self, trial: Trial, epochs: int) -> bool:
        """Whether it would trail by more than chance even after gaining as much again."""
        lead = max(other.best_score(epochs) for other in self.trials)
        gain = trial.score - trial.best_score(epochs // 2)
        return trial.score + gain < lead - 2 * self.standard_error(lead)


def _score(row: dict[str, float]) -> float:
    """What ``fit`` picks its epoch by."""
    if "val_loss" not in row:
        return -math.inf
    names = ("fair_utility", "val_auc", "val_accuracy", "val_r2")
    return next((row[name] for name in names if name in row), -row["val_loss"])
