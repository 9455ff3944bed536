"""One worker's gRPC server: GetMutations, health and reflection.

grpcio's threaded server answers about twice as many calls on a core as its asyncio one, so this runs beside the
worker's event loop and not on it.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic, sleep
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2, reflection_pb2_grpc

from bidscore.artf.mutations import Mutator
from bidscore.artf.schema import METHOD, SERVICE, RTBRequest
from bidscore.errors import BidscoreError, UnauthorizedError
from bidscore.features.protobuf import POOL
from bidscore.serving.metrics import CALL_UNAUTHENTICATED, CALL_UNDECODABLE, MUTATIONS_GIVEN
from bidscore.serving.service import Service

MAX_MESSAGE_BYTES = 1024 * 1024
_THREADS = 4
_REFLECTION_THREADS = 8
_MAX_CALLS_PER_CONNECTION = 100
_KEEPALIVE_SECONDS = 10  # a peer that vanished in the middle of a call would otherwise keep its thread
_QUIET_SECONDS = 0.02
_MAX_HOLD_SECONDS = 2
_MAX_FINISH_SECONDS = 2

for _module in (health_pb2, reflection_pb2):
    POOL.AddSerializedFile(_module.DESCRIPTOR.serialized_pb)


class ArtfServer:
    """Listens from its creation, on a port that it may share with other workers."""

    def __init__(self, service: Service, address: str) -> None:
        self._service = service
        self._mutator = Mutator(service)
        self._health = health.HealthServicer()
        self._is_ready: bool | None = None
        self._last_call_at = 0.0
        self._holding = False
        self._released = threading.Event()
        self._server = grpc.server(ThreadPoolExecutor(_THREADS, "artf"), [self], options=_options(service))
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(_reflection(), self._server)
        try:
            self._server.add_insecure_port(address)
        except RuntimeError:
            raise BidscoreError(f"cannot listen for gRPC on {address}: try --host or --grpc-port") from None
        self.update_health()
        self._server.start()

    def update_health(self) -> None:
        """Make the health service say what /readyz says."""
        is_ready = self._service.model is not None and not self._service.draining
        if is_ready != self._is_ready:
            self._is_ready = is_ready
            status = health_pb2.HealthCheckResponse.SERVING if is_ready else health_pb2.HealthCheckResponse.NOT_SERVING
            for name in (health.OVERALL_HEALTH, SERVICE):
                self._health.set(name, status)

    def stop(self) -> None:
        """Stop at a moment when no call is on its way, since grpcio cancels those that cross its goodbye.

        Callers that still send are made to pause: their answers are held back until they reach the limit on calls at
        once. They keep further calls, and send them elsewhere once they have the goodbye.
        """
        self._holding = True
        give_up_at = monotonic() + _MAX_HOLD_SECONDS
        sleep(_QUIET_SECONDS)
        while monotonic() < min(self._last_call_at + _QUIET_SECONDS, give_up_at):
            sleep(_QUIET_SECONDS / 10)
        stopped = self._server.stop(_MAX_FINISH_SECONDS)
        self._released.set()
        stopped.wait()

    def service(self, details: Any) -> Any:
        """Give grpcio the handler of a call. It asks before the call waits for a thread, so the clock starts here."""
        if details.method != f"/{SERVICE}/{METHOD}":
            return None
        self._last_call_at = arrived = monotonic()
        return grpc.unary_unary_rpc_method_handler(partial(self._get_mutations, arrived))

    def _get_mutations(self, arrived: float, message: bytes, context: Any) -> bytes:
        service = self._service
        try:
            if service.keys:
                service.authorize(dict(context.invocation_metadata()).get("authorization", "").encode())
            call = RTBRequest.FromString(message)
        except UnauthorizedError as fault:
            service.metrics.count_rpc(CALL_UNAUTHENTICATED, monotonic() - arrived)
            context.abort(grpc.StatusCode.UNAUTHENTICATED, str(fault))
        except DecodeError:
            service.metrics.count_rpc(CALL_UNDECODABLE, monotonic() - arrived)
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the message is not an RTBRequest in protobuf")
        answer = self._mutator.answer(call, arrived)
        service.metrics.count_rpc(MUTATIONS_GIVEN, monotonic() - arrived)
        if self._holding and context.time_remaining() > _MAX_HOLD_SECONDS:
            self._released.wait()
        return answer


def _reflection() -> Any:
    """A reflection stream keeps a thread for as long as its caller likes, so these streams get threads of their own."""
    servicer = reflection.ReflectionServicer((SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME), POOL)
    servicer.ServerReflectionInfo = partial(servicer.ServerReflectionInfo)
    servicer.ServerReflectionInfo.experimental_thread_pool = ThreadPoolExecutor(_REFLECTION_THREADS, "reflection")
    return servicer


def _options(service: Service) -> list[tuple[str, int]]:
    options = {
        "grpc.so_reuseport": 1,
        "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
        "grpc.max_concurrent_streams": _MAX_CALLS_PER_CONNECTION,
        "grpc.keepalive_time_ms": _KEEPALIVE_SECONDS * 1000,
    }
    if max_age_seconds := service.settings.max_connection_age_seconds:
        options["grpc.max_connection_age_ms"] = min(round(max_age_seconds * 1000), 2**31 - 1)
    return list(options.items())
