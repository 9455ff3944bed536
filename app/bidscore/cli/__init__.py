"""The `bidscore` command. Each command imports what it needs when it is called, so serving never loads the trainer."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter

from bidscore.cli import evaluate, first_run, inspect, models, outputs, rules, scores, seed, serve, train
from bidscore.cli.standard_output import checked_output
from bidscore.console import note
from bidscore.errors import BidscoreError
from bidscore.inputs.paths import STANDARD_INPUT
from bidscore.signals import Stopped, stopping_on_signals
from bidscore.write_errors import WriteError, cause_of, is_out_of_room

_TRAIN = (
    "crawlerdetect",
    "duckdb",
    "fsspec",
    "huggingface_hub",
    "llvmlite",
    "numba",
    "onnx",
    "pyarrow",
    "python_calamine",
    "scipy",
    "sklearn",
    "threadpoolctl",
    "tokenizers",
    "torch",
    "wordninja",
)
_EXTRA_OF = {
    **dict.fromkeys(_TRAIN, "train"),
    **dict.fromkeys(("py4j", "pyspark", "sqlglot"), "spark"),
    **dict.fromkeys(("grpc", "grpc_health", "grpc_reflection"), "artf"),
}

app = App(
    name="bidscore",
    help="Real-time, ID-free scoring of bid requests and site sessions.",
    version=version("bidscore"),
    version_flags=[],  # --version names a model version in the commands that read one
    default_parameter=Parameter(negative=()),
)
for command in (
    first_run.demo,
    first_run.simulate,
    inspect.inspect,
    seed.seed,
    serve.serve,
    scores.score,
    scores.similar,
    scores.explain,
    outputs.export,
    outputs.report,
):
    app.command(command)
for group in (train.app, evaluate.app, rules.app, models.app):
    app.command(group)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status: 0, 2 after a one-line error, or 128 plus a signal's number."""
    arguments = [
        str(STANDARD_INPUT) if each == "-" else each for each in (sys.argv[1:] if arguments is None else arguments)
    ]
    try:
        with stopping_on_signals(), checked_output():
            if arguments == ["--version"]:
                app.version_print()
            else:
                app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
    except Stopped as stop:
        return stop.status
    except (BidscoreError, CycloptsError) as fault:
        return _refuse(str(fault))
    except ModuleNotFoundError as fault:
        if not (extra := _EXTRA_OF.get((fault.name or "").partition(".")[0])):
            raise
        return _refuse(f"this command needs {fault.name}: in a checkout, pip install -c constraints.txt '.[{extra}]'")
    except BrokenPipeError:
        return 141
    except OSError as fault:
        if is_out_of_room(fault) and not fault.filename:
            # All other writes name their destination, so this was a temporary copy of an input.
            return _refuse(str(WriteError(f"{tempfile.gettempdir()} (TMPDIR)", cause_of(fault))))
        return _refuse(f"{fault.filename}: {fault.strerror}" if fault.filename else str(fault))
    except MemoryError as fault:
        return _refuse(f"out of memory: {fault}")
    except KeyboardInterrupt:
        return 130
    return 0


def _refuse(cause: str) -> int:
    with suppress(OSError):  # standard error may be on the disk that is full
        note("error: " + " ".join(cause.split("\n")))
    return 2
