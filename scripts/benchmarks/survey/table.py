"""The survey's table: the cases in which corelog does worst beside Kafka come first."""

from collections import defaultdict
from dataclasses import dataclass, replace
from statistics import median
from typing import Self

from ..brokers import Corelog, Kafka
from ..rig import Rig, summary

HEADER = [
    *["Case", "Client", "ms", "Kafka's", "Ratio", "CPU ms", "Kafka's", "Ratio"],
    *["ms over a tenth's", "CPU over a tenth's"],
]


@dataclass(frozen=True)
class Row:
    title: str
    size: int
    client: str


@dataclass
class Cost:
    """The milliseconds that an operation took in one run."""

    wall: float
    cpu: float

    @classmethod
    def of_each(cls, times: int, seconds: float, cpu_seconds: float) -> Self:
        return cls(1000 * seconds / times, 1000 * cpu_seconds / times)


@dataclass
class Measure:
    """A row's time or CPU in each run: of corelog, of Kafka, and of corelog at a tenth the size."""

    ours: list[float]
    theirs: list[float]
    tenth: list[float]

    def over(self, others: list[float]) -> float:
        return median(self.ours) / median(others) if others else 0

    def beside_kafka(self) -> list[str]:
        if not self.theirs:
            return [summary(self.ours), "", ""]
        return [summary(self.ours), summary(self.theirs), f"{self.over(self.theirs):.2f}"]

    def growth(self) -> str:
        return f"{self.over(self.tenth):.1f}" if self.tenth else ""


def titled(title: str, size: int) -> str:
    return title.replace("{n}", f"{size:,}")


class Table:
    def __init__(self) -> None:
        self.runs: dict[str, dict[Row, list[Cost]]] = defaultdict(dict)

    def measures(self, row: Row) -> list[Measure]:
        ours, theirs = self.runs[Corelog.name], self.runs[Kafka.name]
        runs = [ours[row], theirs.get(row, []), ours.get(replace(row, size=row.size // 10), [])]
        return [
            Measure(*([cost.wall for cost in costs] for costs in runs)),
            Measure(*([cost.cpu for cost in costs] for costs in runs)),
        ]

    def worst_ratio(self, row: Row) -> float:
        return max(measure.over(measure.theirs) for measure in self.measures(row))

    def cells(self, row: Row) -> list[str]:
        wall, cpu = self.measures(row)
        figures = [*wall.beside_kafka(), *cpu.beside_kafka(), wall.growth(), cpu.growth()]
        return [titled(row.title, row.size), row.client, *figures]

    def publish(self, rig: Rig) -> None:
        rows = sorted(self.runs[Corelog.name], key=self.worst_ratio, reverse=True)
        rig.publish_table("survey", HEADER, [self.cells(row) for row in rows])
