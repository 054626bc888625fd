"""The work that a peer gives to the runner, and how that is timed."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

MIN_CALLS = 5


@dataclass(frozen=True)
class Entry:
    """One way for one library to do a measure's work. Each call of `work` does it `repeats` times."""

    measure: str
    peer: str
    variant: str
    work: Callable[[], object]
    repeats: int

    def microseconds(self, seconds: float) -> float:
        """The median time of the work, over about `seconds` of calls."""
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < MIN_CALLS or time.perf_counter() < end:
            start = time.perf_counter()
            self.work()
            times.append(time.perf_counter() - start)
        return 1e6 * statistics.median(times) / self.repeats
