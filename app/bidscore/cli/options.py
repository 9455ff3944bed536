"""Flags that several commands share."""

import os
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

from bidscore.errors import BidscoreError
from bidscore.inputs.options import EventReading, Reading

ARTIFACTS = Path("artifacts")

Artifacts = Annotated[Path, Parameter(help="The model store.", env_var="BIDSCORE_ARTIFACTS")]
Json = Annotated[bool, Parameter(help="Print the result as JSON.")]
Version = Annotated[str | None, Parameter(help="A stored version, in place of the current one.")]
NoPublish = Annotated[bool, Parameter(help="Store the new version and leave the current one serving.")]
Force = Annotated[bool, Parameter(help="Publish what the gate would hold back.")]
Strict = Annotated[bool, Parameter(help="Exit 2 when the gate holds anything back, after publishing the rest.")]
Goal = Annotated[
    Literal["click", "conversion"] | None,
    Parameter(help="The outcome of an impression. Default: conversion, if the table has it."),
]
Exclude = Annotated[list[str] | None, Parameter(consume_multiple=True)]
How = Annotated[Reading | None, Parameter(name="*", group="Reading files")]
HowEvents = Annotated[EventReading | None, Parameter(name="*", group="Reading files")]
Engine = Annotated[Literal["duckdb", "spark"], Parameter(help="What sorts and joins the logs.")]
Master = Annotated[str | None, Parameter(help="Spark's master URL. Default: local[*].")]
Files = Annotated[list[Path] | None, Parameter(consume_multiple=True)]
Descriptions = Annotated[
    list[Path] | None,
    Parameter(help="Files with domain or bundle, and text, for briefs to match beside names.", consume_multiple=True),
]
SeedDomains = Annotated[
    list[Path] | None,
    Parameter(
        help="Files of more domains for briefs to rank; with no embeddings, the only ones.", consume_multiple=True
    ),
]
TextModel = Annotated[
    str | None,
    Parameter(
        help="The sentence encoder for briefs: a name on Hugging Face, or a folder. Default: Xenova/all-MiniLM-L6-v2.",
        env_var="BIDSCORE_TEXT_MODEL",
    ),
]
Count = Annotated[int, Parameter(validator=Number(gte=1, lt=2**31))]
Seed = Annotated[int, Parameter(help="Seeds every random choice.", validator=Number(gte=0, lt=2**32))]
Threads = Annotated[int | None, Parameter(help="Default: every usable core.", validator=Number(gte=1, lte=1024))]
NegativeRate = Annotated[
    float | None, Parameter(help="The share of negatives that the examples kept.", validator=Number(gt=0, lte=1))
]


def spark_master(engine: str, master: str | None) -> str | None:
    if engine != "spark" and master:
        raise BidscoreError("--master needs --engine spark")
    return (master or "local[*]") if engine == "spark" else None


def cores(threads: int | None) -> int:
    return threads or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
