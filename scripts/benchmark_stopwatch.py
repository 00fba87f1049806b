"""Run a command on the given cores, and print its seconds and its peak MiB on standard error.

A child inherits its parent's peak memory, so this runs in a bare interpreter and imports little.
"""

import contextlib
import glob
import os
import sys
import threading
import time

SECONDS_BETWEEN_LOOKS = 0.5


def kibibytes(process: int | str, *fields: str) -> int:
    with open(f"/proc/{process}/smaps_rollup") as lines:
        return sum(int(line.split()[1]) for line in lines if line.startswith(fields))


def watch_workers(process: int, totals: list[int]) -> None:
    """The system's peak is that of one process, so the pages that only a worker holds are added to it."""
    while True:
        time.sleep(SECONDS_BETWEEN_LOOKS)
        with contextlib.suppress(OSError):  # A process may end at any moment.
            workers = []
            for path in glob.glob(f"/proc/{process}/task/*/children"):
                with open(path) as file:
                    workers += file.read().split()
            if workers:
                private = sum(kibibytes(worker, "Private_Clean", "Private_Dirty") for worker in workers)
                totals.append(kibibytes(process, "Rss") + private)


def main() -> int:
    cores, *words = sys.argv[1:]
    os.sched_setaffinity(0, map(int, cores.split(",")))
    totals: list[int] = []
    start = time.perf_counter()
    process = os.posix_spawnp(words[0], words, os.environ)
    threading.Thread(target=watch_workers, args=(process, totals), daemon=True).start()
    _, status, usage = os.wait4(process, 0)
    print(time.perf_counter() - start, max([usage.ru_maxrss, *totals]) / 1024, file=sys.stderr)
    return status != 0


if __name__ == "__main__":
    sys.exit(main())
