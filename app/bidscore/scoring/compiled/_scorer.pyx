# cython: language_level=3
"""From a parsed bid request to its JSON answer, through the kernel. It is the quick twin of scoring/graph_engine.py.

The kernel's room to work in is shared, so nothing that can run Python code comes between scoring an impression and
writing its scores. The interpreter lock then keeps threads apart.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport floor
from libc.stdint cimport int16_t, int32_t, uint16_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy, memset

from bidscore.scoring.compiled.kernel cimport *

import sys
import time
from urllib.parse import quote

import mmh3
import msgspec
import numpy as np

from bidscore.features import context, terms, values
from bidscore.features.fields import FIELDS
from bidscore.features.hosts import parents
from bidscore.features.inventory import request_inventory
from bidscore.scoring.engines import Answer, imp_id, require_few_impressions
from bidscore.scoring.query import DEFAULT_TOP, Query, parse_query

include "arrays.pxi"
include "features.pxi"
include "names.pxi"

INSTRUCTIONS = ("portable", "avx2", "avx512")[: best_instructions() + 1]
cdef object encode = msgspec.json.Encoder().encode
cdef object PLAIN_QUERY = Query()
cdef bytes INVENTORY_PREFIX = f"{terms.INVENTORY}=".encode()
cdef dict AFTER_MATCHED = {
    (basis, source): b',"basis":%b,"source":%b},"scores":' % (encode(basis), encode(source))
    for basis in ("embedding", "examples", "parent", "name", "none")
    for source in ("site.domain", "site.page", "app.bundle", "app.storeurl", "dooh.domain", None)
}


cdef class Match:
    """What is known of an inventory key."""

    cdef str matched, basis
    cdef bytes spelt
    cdef Knowledge knowledge
    cdef uint64_t vector_key, domain, feature


cdef class Wanted:
    """A query's selection, with room for the columns that it names and the JSON of their scores."""

    cdef Selection selection
    cdef int32_t *columns
    cdef char *text
    cdef list unknown

    def __dealloc__(self):
        PyMem_Free(self.columns)
        PyMem_Free(self.text)


cdef class CompiledScorer:
    cdef Scorer scorer
    cdef Arrays arrays
    cdef TermReader term_reader
    cdef Hashes learnt, domains
    cdef dict columns
    cdef NameTable name_table
    cdef object seed, blocked_columns, explainer
    cdef bint uses_names
    cdef Py_ssize_t max_score_bytes
    cdef bytes after_id

    def __init__(
        self, tables, details, tiers, bytes names, dict columns, str version, blocked_columns, explainer, str instructions
    ):
        """`blocked_columns` gives the campaigns whose rules block a key, or is None when no rule blocks any."""
        self.arrays = Arrays()
        self.arrays.fill_scorer(&self.scorer, tables, details, names)
        self.scorer.instructions = <Instructions><int>INSTRUCTIONS.index(instructions)
        self.term_reader = TermReader(tables.terms)
        self.learnt = self.arrays.hashes(tables.learnt)
        self.domains = self.arrays.hashes(tables.known)
        self.columns = columns
        self.name_table = NameTable(columns, self.scorer.campaigns)
        self.seed = tables.seed
        self.uses_names = tables.uses_names
        self.blocked_columns = blocked_columns
        self.explainer = explainer
        self.max_score_bytes = details["name_length"].max() + MAX_BYTES_BESIDE_NAME
        if tiers.text:
            self.arrays.fill_tiers(&self.scorer, tiers.records, tiers.starts)
            self.max_score_bytes += tiers.longest_text
        self.after_id = b',"model":%b,"inventory":{"key":' % encode(version)

    def answer_query_string(self, request, bytes text):
        """The same for a query that is not parsed yet. One that only names known campaigns is read here."""
        cdef Wanted wanted = self.named_in(text) if self.blocked_columns is None else None
        return self.answer_for(request, parse_query(text) if wanted is None else PLAIN_QUERY, wanted)

    def answer(self, request, query):
        """The whole answer to one bid request."""
        return self.answer_for(request, query, None)

    cdef answer_for(self, request, query, Wanted wanted):
        if query.explain:
            return self.explainer.answer(self, request, query)
        cdef Match match = None
        site = request.site
        if site is not None and request.app is None:
            # Normalising a key changes nothing, so a domain that is known as it was sent needs none.
            key, source = site.domain, "site.domain"
            if key and ":" not in <str>key and key.isascii():
                match = self.match_exactly(key)
        if match is None:
            key, source = request_inventory(request)
            match = self.match(key or "")
        if wanted is None:
            wanted = self.wanted(query, key)
        cdef list imps = request.imp
        cdef bint per_imp = query.per_imp
        if per_imp:
            require_few_impressions(len(imps), wanted.selection.top)
        cdef bytes scores = self.score_imp(match, wanted, request, imps[0], query)
        cdef list pieces = [
            b'{"id":', encode(str(request.id)), self.after_id, encode(key), b',"matched":', encode(match.matched),
            AFTER_MATCHED[match.basis, source], scores,
        ]
        if wanted.unknown:
            pieces += (b',"unknown_campaigns":', encode(wanted.unknown))
        if per_imp:
            listed = []
            for index, imp in enumerate(imps):
                own = self.score_imp(match, wanted, request, imp, query) if index else scores
                listed.append(b'{"id":%b,"scores":%b}' % (encode(imp_id(imp, index)), own))
            pieces += (b',"imps":[', b",".join(listed), b"]")
        if query.ignored:
            pieces += (b',"ignored_parameters":', encode(query.ignored))
        pieces.append(b"}")
        return Answer(b"".join(pieces), match.basis, len(imps) if per_imp else 1)

    def rank(self, key, pairs, query):
        """For a key and a context: the learnt key that was matched, the basis, and the scores as JSON."""
        cdef uint64_t features[MAX_NAMES]
        memset(features, 0, sizeof(features))
        self.term_reader.read_context(pairs, features)
        cdef Match match = self.match(key or "")
        return match.matched, match.basis, self.score(match, self.wanted(query, key), features)

    cdef bytes score_imp(self, Match match, Wanted wanted, request, imp, query):
        cdef uint64_t features[MAX_NAMES]
        memset(features, 0, sizeof(features))
        if query.context:
            self.term_reader.read_request(request, imp, query, features)
        return self.score(match, wanted, features)

    cdef bytes score(self, Match match, Wanted wanted, uint64_t *features):
        cdef Impression impression
        impression.knowledge = match.knowledge
        impression.name = match.spelt
        impression.name_length = len(match.spelt)
        impression.vector_key = match.vector_key
        impression.domain = match.domain
        features[0] = match.feature
        self.term_reader.finish(features, &impression)
        cdef int count = score_impression(&self.scorer, &impression, &wanted.selection)
        cdef char *end = write_scores(&self.scorer, &wanted.selection, count, wanted.text)
        return PyBytes_FromStringAndSize(wanted.text, end - wanted.text)

    cdef Wanted wanted(self, query, key):
        cdef Wanted wanted = Wanted.__new__(Wanted)
        cdef Selection *selection = &wanted.selection
        cdef tuple names = query.campaigns
        cdef list blocked = self.blocked_columns(key) if self.blocked_columns is not None else None
        cdef Py_ssize_t named = len(names) if names is not None else 0
        wanted.columns = <int32_t *>PyMem_Malloc((named + (len(blocked) if blocked else 0) + 1) * sizeof(int32_t))
        if wanted.columns == NULL:
            raise MemoryError
        if names is not None:
            selection.columns = wanted.columns
            for name in names:
                column = self.columns.get(name)
                if column is None:
                    wanted.unknown = wanted.unknown or []
                    wanted.unknown.append(name)
                elif selection.count < self.scorer.campaigns:
                    wanted.columns[selection.count] = self.checked(column)
                    selection.count += 1
        if blocked:
            selection.blocked = wanted.columns + named
            for column in blocked:
                wanted.columns[named + selection.blocked_count] = self.checked(column)
                selection.blocked_count += 1
        cdef long long top = query.top or named or DEFAULT_TOP
        selection.min_percentile = query.min_percentile
        self.make_room(wanted, min(top, self.scorer.campaigns if names is None else selection.count))
        return wanted

    cdef Wanted named_in(self, bytes text):
        """The selection of `campaigns=a,b`, or None for any other query."""
        if not text.startswith(b"campaigns="):
            return None
        cdef Wanted wanted = Wanted.__new__(Wanted)
        wanted.columns = <int32_t *>PyMem_Malloc(MAX_QUICK_NAMES * sizeof(int32_t))
        if wanted.columns == NULL:
            raise MemoryError
        cdef const char *start = text
        cdef int count = self.name_table.read_list(start + len(b"campaigns="), start + len(text), wanted.columns)
        if not count:
            return None
        wanted.selection.columns = wanted.columns
        wanted.selection.count = count
        self.make_room(wanted, count)
        return wanted

    cdef int make_room(self, Wanted wanted, int top) except -1:
        wanted.selection.top = max(top, 1)
        wanted.text = <char *>PyMem_Malloc((wanted.selection.top + 1) * self.max_score_bytes)
        if wanted.text == NULL:
            raise MemoryError
        return 0

    cdef inline int checked(self, int column) except -1:
        if not 0 <= column < self.scorer.campaigns:
            raise IndexError("no campaign has that column")
        return column

    cdef Match match_exactly(self, str key):
        """The match of a key that is itself known, or None."""
        cdef bytes spelt = key.encode()
        cdef uint64_t own = fingerprint(spelt, self.seed)
        if find_hash(self.learnt, own) >= 0:
            return self.new_match(key, "embedding", spelt, own, own)
        if find_hash(self.domains, own) < 0:
            return None
        cdef Match match = self.new_match(key, "examples", spelt, 0, own)
        if self.learnt.count:
            self.add_parent_vector(match, key)
        return match

    cdef Match match(self, str key):
        cdef Match match = self.match_exactly(key) if key else self.new_match(None, "none", b"", 0, 0)
        if match is not None:
            return match
        for parent in parents(key):
            match = self.match_exactly(parent)
            if match is not None:
                match.basis = "parent"
                if self.scorer.embedding.dimension and not match.vector_key:
                    match.spelt = key.encode()  # the embedding knows nothing of a parent that has only weights
                return match
        match = self.new_match(None, "name" if self.uses_names else "none", key.encode(), 0, 0)
        match.feature = 0
        return match

    cdef Match new_match(self, str matched, str basis, bytes spelt, uint64_t vector_key, uint64_t domain):
        cdef Match match = Match.__new__(Match)
        match.matched = matched
        match.basis = basis
        match.spelt = spelt
        match.knowledge = KNOWS_VECTOR if vector_key else KNOWS_NOTHING if basis == "none" else KNOWS_NAME
        match.vector_key = vector_key
        match.domain = domain
        match.feature = fingerprint(INVENTORY_PREFIX + spelt, 0) >> 1
        return match

    cdef int add_parent_vector(self, Match match, str key) except -1:
        """A key that is known only from examples is embedded as its nearest learnt parent, name and all."""
        cdef uint64_t parents_print
        for parent in parents(key):
            spelt = parent.encode()
            parents_print = fingerprint(spelt, self.seed)
            if find_hash(self.learnt, parents_print) >= 0:
                match.knowledge = KNOWS_VECTOR
                match.vector_key = parents_print
                match.spelt = spelt
                break
        return 0
