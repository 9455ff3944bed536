"""Encoded bid answers, with a bounded least-recently-used cache. One of these serves one model version."""

from collections import OrderedDict
from collections.abc import Sequence

import msgspec

from bidscore.scoring.model import ImpFeatures, Model, RequestFeatures
from bidscore.scoring.query import Query
from bidscore.server.metrics import CELL

# The inventory key, its source, the impressions and the query string: all that an answer depends on, besides its id.
Key = tuple[str | None, str | None, tuple[ImpFeatures, ...], bytes]
Entry = tuple[bytes, int]  # the answer from just after its id, and the metrics cell of its basis

_encode = msgspec.json.Encoder().encode
_BEFORE_TAIL = len(b'{"id":""')
# Rehashing or freeing one large dictionary would stall the loop for longer than a bid's budget.
_ENTRIES_PER_SHARD = 1024
_BYTES_PER_ENTRY = 1200  # a little over an answer with ten scores; longer ones count for more
_BYTES_PER_VALUE = 110  # what Python takes to hold one value of a context, besides its letters


class Answers:
    def __init__(self, model: Model, size: int) -> None:
        self.model = model
        count = max(size // _ENTRIES_PER_SHARD, 1)
        self._shards: list[OrderedDict[Key, Entry]] = [OrderedDict() for _ in range(count)]
        self._room = [size // count] * count

    def get(self, key: Key) -> Entry | None:
        shard = self._shards[hash(key[0]) % len(self._shards)]
        if entry := shard.get(key):
            shard.move_to_end(key)
        return entry

    def compute(self, requests: Sequence[RequestFeatures], query: Query) -> list[Entry]:
        return [
            (_encode(answer)[_BEFORE_TAIL:], CELL["inventory", answer.inventory.basis])
            for answer in self.model.answer(requests, query)
        ]

    def remember(self, new: dict[Key, Entry]) -> None:
        room = self._room
        for key, entry in new.items():
            at = hash(key[0]) % len(room)
            shard = self._shards[at]
            if (room[at] or shard) and shard.setdefault(key, entry) is entry:
                room[at] -= _cost(key, entry)
                while room[at] < 0:
                    room[at] += _cost(*shard.popitem(last=False))

    def release(self) -> None:
        for shard in self._shards:
            shard.clear()


def with_id(request_id: object, entry: Entry) -> bytes:
    return b'{"id":%b%b' % (_encode(str(request_id)), entry[0])


def _cost(key: Key, entry: Entry) -> int:
    context = sum(_BYTES_PER_VALUE + len(value) for imp in key[2] for _, value in imp.context)
    return 1 + (len(key[3]) + len(entry[0]) + context) // _BYTES_PER_ENTRY
