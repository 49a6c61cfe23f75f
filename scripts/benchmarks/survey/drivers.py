"""The programs that repeat an operation through a real client, and say how long that took.

A driver's argument is a file to cut records' values from. It talks in lines:

    < the names of its operations
    > OPERATION FIELD=VALUE...      It prepares the call: connects, joins a group.
    > SECONDS                       It repeats the operation for so long, and at least once.
    < TIMES SECONDS
    > (more seconds, and at last an empty line, upon which it closes the call's clients)
    < (an empty line)

It ends at any error, and if an operation handles more or fewer things than the field `count` says.
"""

import random
import select
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ..brokers import SCRIPTS, BenchError, newest_java, pinned
from ..rig import Rig

FOLDER = Path(__file__).parent
# It has nearly every operation, and takes the least time itself.
FRANZ_GO = "franz-go"
TIMEOUT = 300


def build(rig: Rig) -> dict[str, list[str]]:
    """The command of each client's driver."""
    # Words from a small vocabulary, so that every codec has something to do.
    dice, text = random.Random(0), rig.scratch / "text"
    text.write_bytes(b"".join(dice.choices([dice.randbytes(8) for _ in range(4096)], k=1 << 18)))

    go, java = rig.scratch / FRANZ_GO, newest_java()[1] / "bin"
    subprocess.run(["go", "build", "-o", go], cwd=FOLDER / FRANZ_GO, check=True)
    jars = subprocess.check_output([SCRIPTS / "kafka", "install"], text=True).strip()
    classes = ["-cp", f"{jars}/*:{rig.scratch}"]
    source = ["-proc:none", "-d", str(rig.scratch), str(FOLDER / "Driver.java")]
    subprocess.run([java / "javac", *classes, *source], check=True)
    # The optimising compiler would compete with the client for its core throughout.
    flags = ["-XX:TieredStopAtLevel=1", "-Xms1g", "--enable-native-access=ALL-UNNAMED"]
    commands: dict[str, list[object]] = {
        FRANZ_GO: [go],
        "librdkafka": [SCRIPTS / "python", FOLDER / "librdkafka.py"],
        "Java": [java / "java", *flags, *classes, "Driver"],
    }
    return {
        client: [*pinned(rig.client_cpus), *map(str, [*command, text])]
        for client, command in commands.items()
    }


class Driver:
    """One that fails is started again for its next call."""

    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.start()

    def start(self) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(self.command, stdin=pipe, stdout=pipe, bufsize=0)
        self.operations = self.answer()

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()

    def tell(self, *words: object) -> None:
        assert self.process.stdin
        self.process.stdin.write(f"{' '.join(map(str, words))}\n".encode())

    def answer(self) -> list[str]:
        assert self.process.stdout
        is_ready = select.select([self.process.stdout], [], [], TIMEOUT)[0]
        if not (line := is_ready and self.process.stdout.readline()):
            raise BenchError("the driver has ended" if is_ready else "the driver hangs")
        return line.decode().split()

    @contextmanager
    def calling(self, operation: str, fields: Mapping[str, str]) -> Iterator[None]:
        try:
            self.tell(operation, *(f"{field}={value}" for field, value in fields.items()))
            yield
            self.tell()
            self.answer()
        except (BenchError, BrokenPipeError) as error:
            self.close()
            self.start()
            raise BenchError(f"{operation}: {error}") from error

    def repeat(self, seconds: float) -> tuple[int, float]:
        """How often the call's operation ran, and for how long."""
        self.tell(seconds)
        times, elapsed = self.answer()
        return int(times), float(elapsed)
