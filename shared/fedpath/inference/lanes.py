"""Work spread over the cores, each reading, decoding and computing a piece of its own.

That beats sharing each operation between the cores, which leaves them idle whenever one reads.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

MAX_LANES = 8
"""Each holds a piece in memory. With more cores than this, a lane gets several."""

Piece = TypeVar("Piece")
Done = TypeVar("Done")


def in_lanes(work: Callable[[Piece], Done], pieces: Sequence[Piece]) -> Iterator[Done]:
    """In order. The lanes run only a little ahead, so they stop when the caller does."""
    cores = torch.get_num_threads()
    lanes = min(cores, len(pieces), MAX_LANES)
    if lanes <= 1:
        yield from map(work, pieces)
        return
    pool = ThreadPoolExecutor(lanes, initializer=_use_cores, initargs=(cores // lanes,))
    begun: deque[Future[Done]] = deque()
    try:
        for piece in pieces:
            begun.append(pool.submit(work, piece))
            if len(begun) > 4 * lanes:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)  # which is also the default of later threads


def _use_cores(count: int) -> None:
    torch.get_num_threads()  # a thread's first such call resets it to the default
    torch.set_num_threads(count)
