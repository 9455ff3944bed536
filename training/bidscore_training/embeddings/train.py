"""From files of visits, or a stream of them, to an updated checkpoint."""

import math
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from time import monotonic

import msgspec

from bidscore.console import note
from bidscore.errors import BidscoreError
from bidscore.inputs.options import Reading
from bidscore.inputs.paths import STANDARD_INPUT, File
from bidscore.results import EmbeddingsResult
from bidscore.store.manifest import Hashing
from bidscore.store.versions import Store
from bidscore_training.embeddings.checkpoint import Checkpoint
from bidscore_training.embeddings.fit import Fit, Options, fit
from bidscore_training.embeddings.ledger import MOST_ENTRIES, find_new_rows
from bidscore_training.embeddings.state import State
from bidscore_training.embeddings.stream import Pairing
from bidscore_training.embeddings.trails import NEW_VISITS, make_trails
from bidscore_training.logs.account import require_few_bad, require_usable, tell
from bidscore_training.logs.arriving import arriving_blocks
from bidscore_training.logs.reader import Reader
from bidscore_training.logs.workspace import Workspace, check_reading, require_rules_used

DIMENSION = 128
_STREAM_VISITS_AT_ONCE = 1_000_000
_ROWS_TO_JUDGE = 100  # one bad row in a quiet hour must not end a stream
_NO_PAIRS = "no visitor went to two different domains within --max-gap: widen it, or pass none"


def _add_fit(result: EmbeddingsResult, done: Fit, visits: int, state: State) -> None:
    result.domains = len(state.learnt)
    if done.pairs:
        result.visits += visits
        result.epochs = done.epochs
        result.pairs += done.pairs
        result.loss = done.loss
        result.pairs_per_second = round(done.pairs / done.seconds)


class Trainer:
    """`sizes` holds those of buckets, rows, hashes and dimension that the user set."""

    def __init__(
        self, store: Store, max_gap: int | None, sizes: dict[str, int], options: Options, *, fresh: bool
    ) -> None:
        self._checkpoint, self._max_gap, self._sizes, self._options = Checkpoint(store), max_gap, sizes, options
        self._fresh, self._outcome = fresh, EmbeddingsResult((options.negatives + 1) * math.log(2))
        self._saved_pairs = 0
        self._resumes()  # a changed size should be refused before the logs are read

    def from_files(self, space: Workspace, paths: Sequence[Path]) -> EmbeddingsResult:
        space.read(visits=paths)
        with self._checkpoint.training():
            skipped, entries = find_new_rows(space.engine, self._checkpoint.ledger() if self._resumes() else [])
            for number, rows in skipped.items():
                account = space.accounts["visits"][number]
                self._outcome.skipped[account.file] = rows
                which = "all" if rows == account.rows else "the first"
                note(f"Skipped {which} {rows:,} rows of {account.file}: they were already learnt from.")
            if not entries:
                self._outcome.domains = len(self._checkpoint.snapshot()[0].learnt)
                return self._outcome
            trails = make_trails(space, self._max_gap, NEW_VISITS)
            space.engine.close()  # gives its memory back before the tables take theirs
            state = self._state()
            _add_fit(self._outcome, fit(state, trails, self._options), trails.length, state)
            if self._outcome.pairs:
                state.ledger = [*state.ledger, *entries][-MOST_ENTRIES:]
                self._checkpoint.save(state)
            elif not skipped:
                raise BidscoreError(_NO_PAIRS)
        return self._outcome

    def from_stream(self, reading: Reading, save_every: float) -> EmbeddingsResult:
        """Saves every so many seconds, at the stream's end, and on SIGTERM or Ctrl-C."""
        check_reading(reading, "visits")
        reader = Reader(File(STANDARD_INPUT, "standard input"), 0, "visits", reading)
        account, pairing = reader.account, Pairing(self._options.pair_window, self._max_gap, self._options.seed)
        with self._checkpoint.training(), _stop_signal() as stop:
            state, due = self._state(), monotonic() + save_every
            blocks = takewhile(lambda _: not stop.is_set(), arriving_blocks(sys.stdin.fileno(), reading.encoding))
            tables = reader.stream(blocks)
            require_rules_used(reading, reader.rules_used)
            for table in tables:
                pairing.add(*(table[name].to_pylist() for name in ("visitor", "timestamp", "domain")))
                if monotonic() >= due:
                    if account.read >= _ROWS_TO_JUDGE:
                        require_few_bad([account], reading.max_bad_rows)
                        tell([account])
                        account.read, account.dropped, account.ignored = 0, [], {}
                    self._learn(state, pairing, save=True)
                    due = monotonic() + save_every
                elif pairing.waiting >= _STREAM_VISITS_AT_ONCE:
                    self._learn(state, pairing, save=False)
            if not self._saved_pairs:
                require_usable([account], reading.max_bad_rows)
            elif account.read >= _ROWS_TO_JUDGE:
                require_few_bad([account], reading.max_bad_rows)
            tell([account])
            self._learn(state, pairing, save=True)
        if not self._outcome.pairs:
            raise BidscoreError(_NO_PAIRS)
        return self._outcome

    def _learn(self, state: State, pairing: Pairing, *, save: bool) -> None:
        visits, done = pairing.waiting, self._outcome
        _add_fit(done, fit(state, pairing.take(), self._options), visits, state)
        if save and done.pairs > self._saved_pairs:
            self._checkpoint.save(state)
            self._saved_pairs = done.pairs
            note(f"Saved: {done.visits:,} visits, {done.pairs_per_second:,} pairs/s, loss {done.loss:.3f}")

    def _resumes(self) -> bool:
        if self._fresh or not self._checkpoint.exists():
            return False
        header = self._checkpoint.header()
        stored = msgspec.structs.asdict(header.hashing) | {"dimension": header.dimension}
        for name, size in self._sizes.items():
            if size != stored[name]:
                raise BidscoreError(
                    f"--{name} is {size} and the checkpoint has {stored[name]}: pass --fresh to start over"
                )
        return True

    def _state(self) -> State:
        if self._resumes():
            return self._checkpoint.load()
        hashing = Hashing(**{name: size for name, size in self._sizes.items() if name != "dimension"})
        return State.new(hashing, self._sizes.get("dimension", DIMENSION), self._options.seed)


@contextmanager
def _stop_signal() -> Iterator[threading.Event]:
    stop = threading.Event()
    earlier = {number: signal.signal(number, lambda *_: stop.set()) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
