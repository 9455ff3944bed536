"""The templates and folders that a site has learnt, and the ones that stand in for a given page."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from bidscore.features.templates import TemplateRules, folders_of

LEVELS = ("page", "template", "folder")
PAGE, TEMPLATE, FOLDER = range(len(LEVELS))

_FILE = "groups.json"


class _Stored(Struct):
    id_places: list[str]
    patterns: list[str]
    templates: list[str]
    folders: list[str]


class PageGroups:
    """Pages, the whole site, templates and folders are all nodes, and are numbered in that order.

    The site's node is also the unknown page of the site map.
    """

    def __init__(self, site_node: int, rules: TemplateRules, templates: Sequence[str], folders: Sequence[str]) -> None:
        self.site_node = site_node
        self.rules = rules
        self.templates = {name: node for node, name in enumerate(templates, site_node + 1)}
        self.folders = {name: node for node, name in enumerate(folders, site_node + 1 + len(templates))}
        self.node_count = site_node + 1 + len(templates) + len(folders)

    @classmethod
    def open(cls, folder: Path, site_node: int) -> "PageGroups":
        stored = msgspec.json.decode((folder / _FILE).read_bytes(), type=_Stored)
        rules = TemplateRules(frozenset(stored.id_places), stored.patterns)
        return cls(site_node, rules, stored.templates, stored.folders)

    def save(self, folder: Path) -> None:
        rules = self.rules
        stored = _Stored(sorted(rules.id_places), list(rules.patterns), list(self.templates), list(self.folders))
        (folder / _FILE).write_bytes(msgspec.json.encode(stored))

    def back_off(self, key: str) -> tuple[int, int]:
        """The nodes of a page's template and of its deepest folder.

        The folder stands in for a template that was not learnt, and the site for a folder.
        """
        folder = next((self.folders[name] for name in folders_of(key) if name in self.folders), self.site_node)
        if not self.templates:
            return folder, folder
        return self.templates.get(self.rules.template(key), folder), folder
