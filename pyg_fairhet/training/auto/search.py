"""The best model that we can make for a graph, in one call."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from tqdm.auto import tqdm

from pyg_fairhet.core.checks import check_count, check_range
from pyg_fairhet.core.distributed import ProcessGroup
from pyg_fairhet.core.seeding import seeded
from pyg_fairhet.training.auto.candidates import CANDIDATES, Candidate, WeightAverage
from pyg_fairhet.training.auto.inputs import empty_model, encode
from pyg_fairhet.training.auto.model import AutoModel
from pyg_fairhet.training.auto.race import LEAST_EPOCHS, VALIDATE_EVERY, Race, Stop, Trial
from pyg_fairhet.training.batches import Batcher
from pyg_fairhet.training.catalog import TaskData, find_task
from pyg_fairhet.training.epoch import DivergedError
from pyg_fairhet.training.fairness import Criterion, Fairness, check_fairness
from pyg_fairhet.training.loop import FitResult, fit
from pyg_fairhet.training.settings import TaskSettings
from pyg_fairhet.training.task import Predictions, Task

if TYPE_CHECKING:
    import pandas as pd

_REPEATS = 2  # So many of the best candidates train again, from another start.
_VOTES = 6


@dataclass(frozen=True)
class AutoFitResult(FitResult):
    """What :func:`autofit` found. Its ``history`` and ``best_epoch`` are the best trial's.

    Attributes:
        model: The blend, in evaluation mode.
        trials: What was tried, in order.
    """

    model: AutoModel = field(repr=False)
    trials: tuple[Trial, ...] = field(repr=False)

    def leaderboard(self) -> "pd.DataFrame":
        """A row for each trial, best first."""
        import pandas as pd

        rows = [
            {
                "candidate": trial.candidate.name,
                "label_inputs": trial.candidate.label_rate > 0,
                "status": trial.status,
                "epochs": len(trial.history),
                "seconds": trial.seconds,
                "score": trial.score,
                "weight": trial.weight,
            }
            for trial in self.trials
        ]
        return pd.DataFrame(rows).sort_values("score", ascending=False, ignore_index=True)


def autofit(
    data: TaskData,
    *,
    task: str = "classification",
    fairness: Criterion | None = None,
    positive: int | None = None,
    use_labels: bool = True,
    time_limit: float | None = None,
    max_trials: int | None = None,
    progress: bool = True,
    seed: int = 0,
) -> AutoFitResult:
    """Train a few networks, drop the weak ones early, and blend the rest on validation.

    Columns may be raw. Test labels are read only to score the finished model. An interrupt ends
    the search, and returns the best model so far.

    Args:
        data: As for :func:`fit`, with validation nodes, but not ``HeteroData``. Of the graph,
            only ``x`` and ``edge_index`` are inputs. Training runs on the device of ``x``.
        task: As for :func:`fit`.
        fairness: As for :func:`fit`. The blend is then chosen by utility and gap together.
        positive: As for :func:`fit`.
        use_labels: Whether networks may take the labels of training nodes as inputs.
        time_limit: The seconds after which no further epoch starts. Blending comes on top.
        max_trials: The most networks to train. The result then stays repeatable.
        progress: Whether to show a progress bar.
        seed: Fixes the result, unless the time limit cuts in. Of masks with several columns, it
            picks the one to use.

    Example:
        >>> from pyg_fairhet import datasets
        >>> data = datasets.homophily_graph(num_nodes=100, num_classes=3)
        >>> result = autofit(data, progress=False)
        >>> result.model(data.x, data.edge_index).shape
        torch.Size([100, 3])
    """
    start, entry = time.perf_counter(), find_task(task)
    limit = math.inf if time_limit is None else time_limit
    check_range(limit, "time_limit", 0, math.inf)
    check_count(seed, "seed")
    if max_trials is not None:
        check_count(max_trials, "max_trials", 1)
    check_fairness(fairness, 1, task)
    with torch.inference_mode(False):
        model = empty_model(data, task, seed).eval()
    processes = ProcessGroup(model.weights.device)

    with seeded(seed, processes.device), torch.inference_mode(False):
        batcher = Batcher(None, None, processes, seed)
        problem = entry.make(model, data, batcher, TaskSettings(positive=positive))
        if (val := problem.validation()) is None:
            raise ValueError("autofit chooses on validation nodes or links, but the data has none")
        use_labels = use_labels and isinstance(data, Data)
        encoded = encode(model, data, problem, use_labels)
        train = partial(fit, data=encoded, task=task, fairness=fairness, positive=positive)

        race = Race(start + limit, len(val.y))
        candidates = [
            each if use_labels else replace(each, label_rate=0.0)
            for each in CANDIDATES
            if model.directed or not each.directed
        ]
        bar = tqdm(desc="autofit", total=len(candidates) + _REPEATS, disable=not progress)
        with bar, suppress(KeyboardInterrupt):
            for candidate in islice(_schedule(candidates, race), max_trials):
                bar.set_postfix_str(candidate.name)
                _run_trial(model, candidate, race, train, entry.weight_decay > 0)
                bar.update()
                if time.perf_counter() > race.deadline:
                    break
        if not (leaders := race.leaders()):
            raise _no_result_error(race, limit)

        fair = None
        if fairness is not None:
            population = problem.training_groups(unlabelled=fairness == "demographic_parity")
            fair = Fairness(fairness, 1, positive, population, processes)
        with torch.no_grad():
            try:
                votes = _vote(model, race, problem, fair)
            except KeyboardInterrupt:
                votes = [0]
            _blend(model, leaders, votes)
            logits, val_scores, test_scores = problem.evaluate()
    best, seconds = leaders[0], time.perf_counter() - start
    return AutoFitResult(
        best.history,
        best.best_epoch(),
        val_scores,
        test_scores,
        logits,
        seconds,
        is_main=True,
        model=model,
        trials=tuple(race.trials),
    )


def _schedule(candidates: list[Candidate], race: Race) -> Iterator[Candidate]:
    """Each candidate, and then the best ones again."""
    yield from candidates
    yield from [trial.candidate for trial in race.leaders()[:_REPEATS]]


def _run_trial(
    model: AutoModel, candidate: Candidate, race: Race, train: Callable[..., object], decays: bool
) -> None:
    trial = race.start(candidate)
    try:
        trial.network = trained = model.build(candidate)
        if candidate.blocks > 0:
            trained = WeightAverage(trial.network)
            trial.network = trained.average
        with suppress(Stop):
            train(
                trained,
                epochs=candidate.epochs,
                validate_every=VALIDATE_EVERY,
                lr=candidate.lr,
                # Only the nodes whose label is not an input add to the loss, which shrinks it.
                weight_decay=candidate.weight_decay * (1 - candidate.label_rate) if decays else 0,
                distributed=False,
                on_epoch=race.record,
                seed=int(torch.randint(2**31, ())),
            )
    except KeyboardInterrupt:
        trial.status = "interrupted"
        raise
    except DivergedError:
        trial.status = "diverged"


def _no_result_error(race: Race, limit: float) -> BaseException:
    statuses = {trial.status for trial in race.trials}
    if "out of time" in statuses:
        return ValueError(
            f"'time_limit' of {limit} s is too short for a candidate to train {LEAST_EPOCHS} epochs"
        )
    if "diverged" in statuses and "interrupted" not in statuses:
        return ValueError("The loss of every candidate stopped being finite")
    return KeyboardInterrupt()


def _vote(model: AutoModel, race: Race, problem: Task, fair: Fairness | None) -> list[int]:
    """Votes for places among the leaders, by ensemble selection (Caruana et al., 2004).

    Each that is within chance of the best starts with a vote, which guards against overfitting a
    small validation set. Each further vote goes to the trial that helps the mean most.
    """

    def validation(trial: Trial) -> Predictions:
        model.blend([(trial.candidate, trial.network)], [1])
        val = problem.validation()
        assert val is not None
        return val

    def rating(out: Tensor) -> float:
        utility, minus_loss = problem.measure(vals[0]._replace(out=out))[1]
        if fair is not None:
            utility = fair.rate(vals[0]._replace(out=problem.scores(out)), utility)[1]
        # The utility alone moves in steps that are mostly chance, so the loss counts as well.
        return utility + minus_loss

    def mean(voted: list[int]) -> Tensor:
        return torch.stack([vals[number].out for number in voted]).mean(0)

    trials = race.leaders()
    vals = [validation(trial) for trial in trials]
    floor = trials[0].score - race.standard_error(trials[0].score)
    votes = [number for number, trial in enumerate(trials) if trial.score >= floor]
    for _ in range(_VOTES):
        votes.append(max(range(len(trials)), key=lambda number: rating(mean([*votes, number]))))
    return votes


def _blend(model: AutoModel, trials: list[Trial], votes: list[int]) -> None:
    for number, trial in enumerate(trials):
        trial.weight = votes.count(number) / len(votes)
    chosen = [trial for trial in trials if trial.weight > 0]
    members: list[tuple[Candidate, Module]] = [(each.candidate, each.network) for each in chosen]
    model.blend(members, [trial.weight for trial in chosen])
    if not any(trial.candidate.label_rate > 0 for trial in chosen):
        model.labels = None
