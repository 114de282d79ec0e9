"""Summing arrays directly between nodes, with torch.distributed's Gloo. It has no token and no TLS."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import numpy as np
import torch

dist: Any = torch.distributed  # its annotations leave out the store and the group's options

PATIENCE = timedelta(seconds=120)  # for the slowest rank; torch would wait half an hour for a frozen one


class Broken(Exception):
    """Another rank is gone or cannot be reached."""


@contextmanager
def _reaching_others() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise Broken(str(error).splitlines()[0][:300]) from None


class Gloo:
    """A group is formed afresh each time, with a fresh store, so nothing of it has to survive a rollback."""

    def __init__(self) -> None:
        self._store: Any = None

    def host(self, address: str) -> int:
        """On rank 0: open the store at which the ranks meet, on this address alone. Returns its port."""
        listener = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
        port = listener.getsockname()[1]
        self._store = dist.TCPStore(
            address, port, is_master=True, timeout=PATIENCE, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        return port

    @contextmanager
    def joined(
        self, host: str, port: int, rank: int, size: int, own_address: str, meeting_seconds: float
    ) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
        """Gives a function that sums an array over the ranks. Raises `Broken`.

        A rank that died before the meeting has no connection to break, so it is missed only after `meeting_seconds`.
        """
        store, self._store = self._store, None
        backend, meeting = dist.ProcessGroupGloo, timedelta(seconds=meeting_seconds)
        with _reaching_others():
            options = backend._Options()
            options._devices, options._timeout = [backend.create_device(hostname=own_address)], meeting
            groups = [backend(store or dist.TCPStore(host, port, timeout=meeting), rank, size, options)]

        patiently = dist.AllreduceOptions()
        patiently.timeout = PATIENCE

        def summed(array: np.ndarray) -> np.ndarray:
            total = torch.tensor(array)
            with _reaching_others():
                groups[0].allreduce([total], patiently).wait()
            return total.numpy()

        try:
            yield summed
        finally:
            groups.clear()  # closes its connections now, so that the other ranks are not left waiting
