"""ONNX Runtime sessions, on the provider that was asked for or not at all."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Literal

from bidscore.arrays import Array
from bidscore.errors import BidscoreError, StoreError

# ONNX Runtime reports usage to its maker unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime as onnxruntime  # the trainer takes it from here

Provider = Literal["auto", "cpu", "cuda"]
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_INSTALL_GPU = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu (or `make install-gpu`)"


class Graph:
    def __init__(self, path: Path, provider: Provider, outputs: Sequence[str] = ()) -> None:
        """Calls return the `outputs` that are named, or else all of them."""
        options = onnxruntime.SessionOptions()
        # A worker is one core; more cores are more workers.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # it would keep a plan for every input shape
        options.log_severity_level = 4
        providers = choose_providers(provider)
        if CUDA in providers:
            _preload_cuda()
        try:
            session = onnxruntime.InferenceSession(str(path), options, providers=providers)
        except Exception as fault:  # ONNX Runtime's exceptions share no other base
            raise StoreError(f"ONNX Runtime cannot load {path}: {str(fault).splitlines()[0]}") from None
        self.provider: str = session.get_providers()[0]
        if provider == "cuda" and self.provider != CUDA:
            raise BidscoreError("--provider cuda: CUDA did not start; check the driver, CUDA and cuDNN libraries")
        session.disable_fallback()
        self.input_names: list[str] = [each.name for each in session.get_inputs()]
        self._outputs = list(outputs) or [output.name for output in session.get_outputs()]
        self._run: Callable[..., list[Array]] = session.run

    def __call__(self, feeds: dict[str, Array]) -> list[Array]:
        return self._run(self._outputs, feeds)


def choose_providers(provider: Provider) -> list[str]:
    if _installed("onnxruntime") and _installed("onnxruntime-gpu"):
        raise BidscoreError(f"onnxruntime and onnxruntime-gpu overwrite each other; keep one: {_INSTALL_GPU}")
    has_cuda = CUDA in onnxruntime.get_available_providers()
    if provider == "cuda" and not has_cuda:
        raise BidscoreError(f"--provider cuda: this ONNX Runtime has no CUDA provider; run: {_INSTALL_GPU}")
    return [CUDA, CPU] if has_cuda and provider != "cpu" else [CPU]


@cache
def _preload_cuda() -> None:
    """Find the CUDA libraries that pip installed."""
    onnxruntime.preload_dlls()


@cache
def _installed(distribution: str) -> bool:
    try:
        return bool(version(distribution))
    except PackageNotFoundError:
        return False
