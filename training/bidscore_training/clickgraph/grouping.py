"""Chooses the pages, templates and folders that a site keeps. Each needs several people, and none may look private."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate

import numpy as np

from bidscore.arrays import Ints
from bidscore.console import note
from bidscore.features.hashing import fingerprints
from bidscore.features.page_groups import PageGroups
from bidscore.features.templates import WILDCARD, TemplateRules, folders_of, looks_private, split_key
from bidscore_training.clickgraph.views import Links, Views

MIN_PEOPLE = 3
_MIN_IDS = 20  # distinct segments at one place, from which they count as ids


def people_counts(groups: Ints, people: Ints, group_count: int) -> Ints:
    """How many distinct people each group has."""
    return np.bincount(_distinct_pairs(groups, people)[0], minlength=group_count)


def choose_pages(views: Views, links: Links | None) -> list[str]:
    """The keys of the pages that are stored, in the order of their fingerprints."""
    people = people_counts(views.page, views.session_people[views.session], len(views.keys))
    keys = {views.keys[number] for number in np.flatnonzero(people >= MIN_PEOPLE)}
    keys.update(key for link in links or () for key in link)
    public = [key for key in keys if not looks_private(key)]
    if len(public) < len(keys):
        note(f"{len(keys) - len(public):,} pages are not stored, since they seem to hold an address or a token.")
    return [public[number] for number in fingerprints(public).argsort()]


def choose_groups(views: Views, page_count: int, patterns: Sequence[str]) -> PageGroups:
    """Learn where the site's keys hold ids, and keep the templates and folders that have several pages."""
    people = _some_people(views)
    rules = TemplateRules(_id_places(views.keys, people), patterns)
    templates = [rules.template(key) for key in views.keys]
    for pattern in sorted(set(patterns) - set(templates)):
        note(f"Warning: --page-pattern {pattern} is the template of no page, such as {views.keys[0]}.")
    general_templates = ([template] if WILDCARD in template or template in patterns else [] for template in templates)
    return PageGroups(
        page_count,
        rules,
        _shared_names(general_templates, people, min_pages=1),
        _shared_names(map(folders_of, views.keys), people, min_pages=2),
    )


def _id_places(keys: Sequence[str], people: Sequence[list[int]]) -> frozenset[str]:
    """Masking one id can bring the pages below it together and show another, so this repeats until none is new."""
    split_keys = [split_key(key) for key in keys]
    id_places: frozenset[str] = frozenset()
    while True:
        rules = TemplateRules(id_places)
        segments = defaultdict(set)
        people_at: defaultdict[str, set[int]] = defaultdict(set)
        for parts, key_people in zip(split_keys, people, strict=True):
            places = list(accumulate(rules.mask_ids(parts), initial=""))
            for place, segment in zip(places[::2], parts[::2], strict=False):
                segments[place].add(segment)
                if len(people_at[place]) < MIN_PEOPLE:
                    people_at[place].update(key_people)
        seen = {place for place in segments if len(segments[place]) >= _MIN_IDS and len(people_at[place]) >= MIN_PEOPLE}
        if seen <= id_places:
            return id_places
        id_places |= seen


def _shared_names(names_of_keys: Iterable[Iterable[str]], people: Sequence[list[int]], *, min_pages: int) -> list[str]:
    pages: defaultdict[str, int] = defaultdict(int)
    people_of: defaultdict[str, set[int]] = defaultdict(set)
    for names, key_people in zip(names_of_keys, people, strict=True):
        for name in names:
            pages[name] += 1
            if len(people_of[name]) < MIN_PEOPLE:
                people_of[name].update(key_people)
    shared = (name for name, count in pages.items() if count >= min_pages and len(people_of[name]) >= MIN_PEOPLE)
    return sorted(name for name in shared if not looks_private(name))


def _some_people(views: Views) -> list[list[int]]:
    """Up to MIN_PEOPLE of each key's people, which is enough to tell whether a group of keys has that many."""
    pages, people = _distinct_pairs(views.page, views.session_people[views.session])
    starts = np.searchsorted(pages, np.arange(len(views.keys) + 1))
    ends = np.minimum(starts[1:], starts[:-1] + MIN_PEOPLE)
    return [people[start:end].tolist() for start, end in zip(starts.tolist(), ends.tolist(), strict=False)]


def _distinct_pairs(groups: Ints, people: Ints) -> tuple[Ints, Ints]:
    bound = int(people.max()) + 1
    return np.divmod(np.unique(groups.astype(np.int64) * bound + people), bound)
