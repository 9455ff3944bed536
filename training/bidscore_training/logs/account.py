"""What became of every row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from bidscore.console import note
from bidscore.errors import BidscoreError
from bidscore.inputs.text import WINDOWS_1252

SHOWN_LINES = 5


@dataclass
class Dropped:
    """`bad` is false for rows that such a file is expected to have, such as a bot's. `lines` are the first few."""

    reason: str
    bad: bool
    rows: int = 0
    lines: list[int] = field(default_factory=list)


@dataclass
class FileAccount:
    """`unit` is what `lines` count. `ignored` counts, by column, optional values that were of no use.

    `site_names` counts the impressions' rows whose domain was read as a site's id.
    """

    file: str
    format: str = ""
    layout: str = ""
    unit: str = "line"
    columns: dict[str, str] = field(default_factory=dict)
    read: int = 0
    dropped: list[Dropped] = field(default_factory=list)
    ignored: dict[str, int] = field(default_factory=dict)
    site_names: int = 0
    encoding: str = "utf-8"
    titled_zone: str | None = None
    host_like_a_bundle: str | None = None

    @property
    def rows(self) -> int:
        return self.read - sum(each.rows for each in self.dropped)

    def drop(self, reason: str, rows: int, lines: Iterable[int], *, bad: bool) -> None:
        found = next((each for each in self.dropped if each.reason == reason), None)
        if found is None:
            self.dropped.append(found := Dropped(reason, bad))
        found.rows += rows
        found.lines = [*found.lines, *lines][:SHOWN_LINES]

    def add(self, later: "FileAccount") -> None:
        """Take in the account of the file's next part."""
        self.read += later.read
        self.site_names += later.site_names
        self.host_like_a_bundle = self.host_like_a_bundle or later.host_like_a_bundle
        self.encoding = later.encoding if self.encoding == "utf-8" else self.encoding
        for each in later.dropped:
            self.drop(each.reason, each.rows, each.lines, bad=each.bad)
        for column, values in later.ignored.items():
            self.ignore(column, values)

    def ignore(self, column: str, values: int) -> None:
        if values:
            self.ignored[column] = self.ignored.get(column, 0) + values

    def remarks(self) -> list[str]:
        assumed = [f"Read {self.file} as Windows-1252; --encoding names another."] * (self.encoding == WINDOWS_1252)
        if self.titled_zone:
            assumed.append(f"Times in {self.file} are in {self.titled_zone}, as its title says; --timezone overrules.")
        if self.host_like_a_bundle:
            assumed.append(
                f"{self.host_like_a_bundle} in {self.file} could be an app's bundle, and is read as a site. "
                "Put bundles in a column named bundle, or start them with app:."
            )
        if self.site_names:
            assumed.append(
                f"{self.site_names:,} rows of {self.file} name a site but no domain or app, so the name is read as "
                "site_id. It counts only for requests that send the same id."
            )
        return assumed + [
            f"{count:,} weights in {self.file} are empty, and count as 1."
            if column == "weight"
            else f"{count:,} values of {column} in {self.file} are not understood, and count as absent."
            for column, count in self.ignored.items()
        ]

    def describe(self, dropped: Dropped) -> str:
        lines = ", ".join(map(str, dropped.lines)) + ", ..." * (dropped.rows > len(dropped.lines))
        return f"{dropped.rows:,} in {self.file}, {dropped.reason} ({self.unit} {lines})"


def require_usable(accounts: Sequence[FileAccount], most_bad: float) -> None:
    require_few_bad(accounts, most_bad)
    if not any(account.rows for account in accounts):
        causes = _commonest(accounts, bad=False) or _commonest(accounts, bad=True)
        raise BidscoreError(f"no row is usable: {causes}" if causes else f"{accounts[0].file} has no rows")


def require_few_bad(accounts: Sequence[FileAccount], most_bad: float) -> None:
    bad = sum(dropped.rows for account in accounts for dropped in account.dropped if dropped.bad)
    total = bad + sum(account.rows for account in accounts)
    if bad > most_bad * total:
        causes = _commonest(accounts, bad=True)
        raise BidscoreError(f"{bad:,} of {total:,} rows are unusable, over --max-bad-rows {most_bad:g}: {causes}")


def _commonest(accounts: Sequence[FileAccount], *, bad: bool) -> str:
    found = [(each.rows, account.describe(each)) for account in accounts for each in account.dropped if each.bad == bad]
    return "; ".join(text for _, text in sorted(found, reverse=True)[:3])


def tell(accounts: Sequence[FileAccount]) -> None:
    for account in accounts:
        for dropped in account.dropped:
            note(f"{'Dropped' if dropped.bad else 'Set aside'} {account.describe(dropped)}")
        for remark in account.remarks():
            note(remark)
