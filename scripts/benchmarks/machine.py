"""What the benchmarks ask of Linux. Run as a program, it prepares the page cache for Kafka."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import BinaryIO

# Left free, so that filling the page cache does not set off reclaim.
FREE_MEMORY_KEPT = 256 << 20
EXCHANGE_STEP = 128 << 20
FILL_PASSES_MAX = 4
QUICK_PASS_SECONDS = 1


def kibibytes(file: Path, name: str) -> int:
    """A field of /proc/meminfo or /proc/PID/status."""
    line = next(line for line in file.read_text().splitlines() if line.startswith(f"{name}:"))
    return int(line.split()[1])


def busy_seconds() -> float:
    """The machine's busy time less this process's, from an arbitrary origin.

    It is derived from idle time, which the kernel keeps exactly; busy time is only sampled.
    """
    rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    cpus = sum(row[0].startswith("cpu") for row in rows) - 1
    unused = sum(int(rows[0][column]) for column in (4, 5, 8)) / os.sysconf("SC_CLK_TCK")
    return time.monotonic() * cpus - unused - time.process_time()


def disk_rate(folder: Path) -> int | None:
    """Bytes a second of 2 MiB synced direct writes, four deep; None without fio."""
    if not shutil.which("fio"):
        return None
    job = "--name=disk --rw=write --bs=2M --iodepth=4 --direct=1 --sync=dsync --ioengine=io_uring"
    bounds = "--size=2G --runtime=2 --unlink=1 --output-format=json"
    result = subprocess.run(
        ["fio", *job.split(), *bounds.split()],
        cwd=folder,
        env={**os.environ, "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"},
        stdout=subprocess.PIPE,
        check=True,
    )
    return int(json.loads(result.stdout)["jobs"][0]["write"]["bw_bytes"])


def evict(folder: Path) -> None:
    """Drops the segments under `folder` from the page cache."""
    os.sync()
    for segment in folder.glob("*/*.log"):
        with segment.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def fill_page_cache(filler: Path) -> None:
    """Turns free memory into page cache, as on a broker that has been up for a while.

    Some virtual machines return free memory to their host, and are slow to get it back.
    Whoever touches such a page first pays: after Kafka's `sendfile`, that is the consumer.
    They also drop cache that lies idle, so the last filler is exchanged for a new one, in
    steps too small for its memory to be returned meanwhile.
    """
    successor = filler.with_suffix(".next")
    with filler.open("ab") as old, successor.open("w+b") as new:
        for size in reversed(range(0, old.tell(), EXCHANGE_STEP)):
            old.truncate(size)
            take_free_memory(new)
        # During a slow pass, what was read first is dropped again.
        for _ in range(FILL_PASSES_MAX):
            started = time.monotonic()
            take_free_memory(new)
            if time.monotonic() - started < QUICK_PASS_SECONDS:
                break
    successor.replace(filler)


def take_free_memory(sparse: BinaryIO) -> None:
    """Reading the holes of a sparse file takes memory and no disk."""
    wanted = kibibytes(Path("/proc/meminfo"), "MemFree") * 1024 - FREE_MEMORY_KEPT
    position = sparse.seek(0, os.SEEK_END)
    end = sparse.truncate(position + max(wanted, 0))
    with open(os.devnull, "wb") as sink:
        while position < end:
            position += os.sendfile(sink.fileno(), sparse.fileno(), position, end - position)


def prepare_run(kafka_folder: Path) -> None:
    """The load generator's --before-run command."""
    if os.environ["LOADGEN_BROKER"].startswith("Kafka"):
        if os.environ["LOADGEN_WORKLOAD"] == "backlog":
            evict(kafka_folder / "data")
        fill_page_cache(kafka_folder / "filler")


if __name__ == "__main__":
    prepare_run(Path(sys.argv[1]))
