"""What an audit measures. A report's JSON has these fields, with ``null`` for NaN."""

from dataclasses import dataclass, field
from importlib.metadata import version

from pyg_fairhet.metrics import Estimate
from pyg_fairhet.metrics.rates import Rates


@dataclass(frozen=True)
class Rate(Estimate):
    """A share with its 95% interval, which stands for ``count`` rows of ``total``."""

    count: int = 0
    total: int = 0

    @classmethod
    def of(cls, rate: Rates) -> "Rate":
        """From an array of one rate."""
        return cls(*(column.item() for column in rate.columns("", 0.95).values()))


@dataclass(frozen=True)
class Finding:
    """A difference between two ``groups`` that chance does not explain.

    Attributes:
        kind: The check that found it.
        groups: The names of the two, the higher first.
        gap: Its size, in standard deviations.
        excess: The part of ``gap`` that lies beyond chance.
        text: The finding as a sentence.
        columns: The columns in which it shows.
    """

    kind: str
    groups: tuple[str, str]
    gap: float
    excess: float
    text: str
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Group:
    """A group, and the share of each class among its labelled rows."""

    name: str
    size: int
    class_shares: list[float] | None
    outcomes: list[Rate]


@dataclass(frozen=True, kw_only=True)
class Figures:
    """What every audit has. ``score`` is the largest ``excess`` of the ``findings``, or 0."""

    format: int = 2
    version: str = field(default_factory=lambda: version("pyg-fairhet"))
    name: str | None
    sensitive: list[str] | None
    num_nodes: int
    num_ungrouped: int
    classes: list[str] | None
    groups: list[Group]
    checks: list[str]
    findings: list[Finding]
    score: float
    notes: list[str]


@dataclass(frozen=True)
class Hop:
    """The columns' gaps after so many steps of averaging along links."""

    hop: int
    mean: float
    largest: float


@dataclass(frozen=True)
class Bias:
    """A graph's findings, and the two measures of the EDITS paper."""

    score: float
    in_features: bool
    in_links: bool
    findings: list[Finding]
    hops: list[Hop]
    attribute_bias: float
    structural_bias: float


@dataclass(frozen=True)
class Column:
    """A feature's gaps, between the two ``groups`` that differ most significantly in it."""

    name: str
    source: str
    groups: tuple[str, str]
    before: float
    after: float
    through_links_before: float
    through_links_after: float
    beyond_chance: bool
    widened_by_links: bool
    is_the_group: bool
    masked: bool


@dataclass(frozen=True)
class Mixing:
    """Where each group's links lead, by weight, and how alike linked rows are."""

    count: int
    mixing: list[list[float]]
    mixing_by_chance: list[float]
    to_own_group: list[Rate]
    within_groups: float
    group_homophily: float
    label_homophily: float
    dirichlet_energy: float


@dataclass(frozen=True)
class Links:
    """The user's links, before and after EDITS."""

    before: Mixing
    after: Mixing
    added: int
    removed: int
    weighted: bool


@dataclass(frozen=True)
class Model:
    """A model's scores on the test rows."""

    model: str
    collapsed: bool
    selected: list[Rate] | None
    auc: Estimate
    accuracy: Estimate
    selection_rate: Estimate
    rank_gap: Estimate
    demographic_parity_difference: Estimate
    equal_opportunity_difference: Estimate
    equalized_odds_difference: Estimate


@dataclass(frozen=True)
class CurvePoint(Model):
    """The plain graph model after EDITS with one ``budget``."""

    budget: float
    links_changed: int


@dataclass(frozen=True, kw_only=True)
class DataFigures(Figures):
    """An audit of data. ``bias`` is that ``"before"`` and ``"after"`` EDITS."""

    settings: dict[str, object]
    split: dict[str, int] | None
    bias: dict[str, Bias]
    columns: list[Column]
    links: Links | None
    models: list[Model] | None
    curve: list[CurvePoint] | None


@dataclass(frozen=True)
class Comparison:
    """A group's rate, set against that of the reference group."""

    rate: Rate
    difference: Estimate
    ratio: Estimate
    beyond_chance: bool


@dataclass(frozen=True)
class Band:
    """The rows with a value from ``low`` to ``high``: the rate in each group, and in all."""

    low: float
    high: float
    rates: list[Rate]
    overall: Rate


@dataclass(frozen=True)
class Threshold:
    """Each group's selection rate at a threshold, less that of the reference group."""

    threshold: float
    differences: list[Estimate]


@dataclass(frozen=True)
class LinkBands:
    """The model's errors, or without labels its selections, by some count of links."""

    bands: list[Band]
    text: str | None


@dataclass(frozen=True, kw_only=True)
class DeployedFigures(Figures):
    """An audit of a deployed model. Lists of rates follow the order of ``groups``."""

    rule: str
    threshold: float | None
    reference: str
    weighted: bool
    collapsed: bool
    auc: Estimate | None
    rates: dict[str, list[Comparison]]
    four_fifths: list[str]
    thresholds: list[Threshold]
    calibration: list[Band]
    links: dict[str, LinkBands]
