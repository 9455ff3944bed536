"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from cyclopts.validators import Number

from bidscore.inputs.options import EventReading, Reading

ARTIFACTS = Path("artifacts")

Artifacts = Annotated[Path, Parameter(help="The model store.", env_var="BIDSCORE_ARTIFACTS")]
Json = Annotated[bool, Parameter(help="Print the result as JSON.")]
Version = Annotated[str | None, Parameter(help="A stored version, in place of the current one.")]
NoPublish = Annotated[bool, Parameter(help="Store the new version and leave the current one serving.")]
Files = Annotated[list[Path] | None, Parameter(consume_multiple=True)]
Words = Annotated[list[str] | None, Parameter(consume_multiple=True)]
ReadingFlags = Annotated[Reading | None, Parameter(name="*", group="Reading files")]
EventReadingFlags = Annotated[EventReading | None, Parameter(name="*", group="Reading files")]
TextModel = Annotated[
    str | None,
    Parameter(
        help="The sentence encoder for briefs: a name on Hugging Face, or a folder. Default: Xenova/all-MiniLM-L6-v2.",
        env_var="BIDSCORE_TEXT_MODEL",
    ),
]
Count = Annotated[int, Parameter(validator=Number(gte=1, lt=2**31))]
NegativeRate = Annotated[
    float | None, Parameter(help="The share of negatives that the examples kept.", validator=Number(gt=0, lte=1))
]
