"""Finds the texts whose key is only their lower case. Arrow does so many times faster than Python makes a key."""

import re
from typing import Any

import pyarrow.compute as pc

from bidscore.features.hosts import CARRIERS
from bidscore.features.values import MAX_ID_LENGTH

_PLAIN_ID = rf"^[\w:/ -]{{1,{MAX_ID_LENGTH}}}$"
# No bundle is taken to end in one of these.
_PLAIN_HOST = r"^([a-z0-9-]{1,63}\.){1,3}(com|org|net|edu|gov|info|biz|example|[a-z]{2})$"
_CHANGED_HOST = rf"^www\.|(^|\.)({'|'.join(re.escape(carrier[1:]) for carrier in CARRIERS)})$"


def plain_ids(texts: Any) -> Any:
    return pc.match_substring_regex(texts, _PLAIN_ID)


def plain_hosts(texts: Any) -> Any:
    return pc.and_not(pc.match_substring_regex(texts, _PLAIN_HOST), pc.match_substring_regex(texts, _CHANGED_HOST))
