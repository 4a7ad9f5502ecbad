"""Joining a running Ray cluster, and seeing what it has."""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from urllib.parse import urlsplit

from soundsight.data.cluster.dispatch import Cluster
from soundsight.data.decoding import check_workers
from soundsight.errors import SoundsightError
from soundsight.extras import needing_extra

_MOST_CORES_PER_GPU = 8
_SECONDS_TO_ANSWER = 10


@contextmanager
def connect(address: str | None, workers: int | None, device: str = "cpu") -> Iterator[Cluster | None]:
    """None without an address. A connection that the caller has made is used, and left open."""
    if address is None:
        yield None
        return
    check_workers(workers)
    if device not in ("auto", "cpu", "cuda"):
        raise SoundsightError(f"--device is {device}, and Ray hands out the devices. Give auto, cpu or cuda.")
    with needing_extra("ray", "--ray"):
        import ray
    with ExitStack() as undo:
        undo.enter_context(redirect_stdout(sys.stderr))  # where Ray tells of lost workers
        if not ray.is_initialized():
            os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
            try:
                _knock(address)
                ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
            except (OSError, ValueError, RuntimeError) as error:
                raise SoundsightError(
                    f"Cannot join the Ray cluster {address} ({str(error).splitlines()[0]}). "
                    "Start one with `ray start`, and on one of its machines give --ray auto or its HOST:PORT."
                ) from None
            undo.callback(ray.shutdown)
        cluster = _shape([node["Resources"] for node in ray.nodes() if node["Alive"]], workers, device)
        with cluster.crews:  # after Ctrl-C too
            yield cluster


def _knock(address: str) -> None:
    """Ray itself goes on trying a wrong address for minutes, and takes `local` as an order to start a cluster."""
    if address != "auto":
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("that is not an address")
        socket.create_connection((parts.hostname, parts.port), _SECONDS_TO_ANSWER).close()


def _shape(nodes: list[dict[str, float]], workers: int | None, device: str) -> Cluster:
    """A worker for each GPU, with a share of its machine's cores to decode on; or else one for each core."""
    with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1 and node.get("CPU", 0) >= 1]
    if device == "cuda" or (device == "auto" and with_gpus):
        if not with_gpus:
            raise SoundsightError("The Ray cluster has no GPU. Add a machine with one, or give --device cpu.")
        cores = min(_MOST_CORES_PER_GPU, *(max(int(node["CPU"] / node["GPU"]), 1) for node in with_gpus))
        return Cluster(workers or sum(int(node["GPU"]) for node in with_gpus), cores, gpus=1)
    if not (workers := workers or sum(int(node.get("CPU", 0)) for node in nodes)):
        raise SoundsightError("The Ray cluster has no cores. Add machines, or give --workers to wait for that many.")
    return Cluster(workers)
