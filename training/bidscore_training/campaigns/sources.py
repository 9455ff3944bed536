"""The three kinds of labelled data that campaigns are trained and evaluated on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bidscore.errors import BidscoreError
from bidscore_training.campaigns.counts import Counts, Goal
from bidscore_training.campaigns.examples import read_examples
from bidscore_training.campaigns.impressions import read_impressions
from bidscore_training.campaigns.labelling import label_visits
from bidscore_training.logs.workspace import Workspace

DEFAULT_WINDOW = "7d"


@dataclass(frozen=True)
class Sources:
    """The files of one kind, with the options that go with that kind."""

    impressions: Sequence[Path] | None = None
    goal: Goal | None = None
    examples: Sequence[Path] | None = None
    negative_rate: float | None = None
    visits: Sequence[Path] | None = None
    conversions: Sequence[Path] | None = None
    window: str | None = None
    exclude: Sequence[str] | None = None

    def __post_init__(self) -> None:
        given = {name for name, value in vars(self).items() if value}
        kinds = (
            ({"impressions"}, {"goal"}),
            ({"examples"}, {"negative_rate", "window"}),
            ({"visits", "conversions"}, {"window", "exclude"}),
        )
        if not any(required <= given <= required | optional for required, optional in kinds):
            raise BidscoreError(
                "give either --examples [--negative-rate], or --impressions [--goal], "
                "or --visits and --conversions [--window] [--exclude]; `train campaigns` also takes --seeds"
            )

    def read(self, space: Workspace) -> Iterator[Counts]:
        """Each campaign's counts."""
        if self.impressions:
            return read_impressions(space, self.impressions, self.goal)
        if self.examples:
            return read_examples(space, self.examples, self.negative_rate, self.window)
        assert self.visits and self.conversions
        return label_visits(space, self.visits, self.conversions, self.window or DEFAULT_WINDOW, self.exclude or ())
