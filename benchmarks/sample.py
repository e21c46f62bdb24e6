"""What a Python peer measures of itself, as src/sample.rs does."""

import json
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def measured(count: int) -> Iterator[None]:
    cpu_before, began = time.process_time(), time.perf_counter()
    yield
    elapsed, cpu = time.perf_counter() - began, time.process_time() - cpu_before
    unit = 1 if sys.platform == "darwin" else 1024
    sample = {
        "rate": count / elapsed,
        "cpu_micros": cpu * 1e6 / count,
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6,
        "requests": 0,
    }
    print(json.dumps(sample))
