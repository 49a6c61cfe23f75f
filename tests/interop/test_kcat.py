"""A large real file goes in through kcat and comes out the same."""

import filecmp
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pytest

from brokers import Broker
from conftest import Start
from programs import CODECS, kcat, run

# Where a batch's header has the low byte of its attributes, whose low bits are the codec.
CODEC_POSITION = 22


class SplitFile(NamedTuple):
    whole: Path
    folder: Path
    pieces: list[str]


@pytest.fixture(scope="module")
def original() -> Iterator[SplitFile]:
    """The JDK's class library, which is at hand wherever Kafka runs, in a file for each record."""
    properties = run("java", "-XshowSettings:properties", "-version").stderr
    whole = Path(re.findall(r"java\.home = (.*)", properties)[0]) / "lib" / "modules"
    assert whole.stat().st_size >= 100_000_000
    with TemporaryDirectory() as name:
        folder = Path(name)
        run("split", "--bytes=32K", "--suffix-length=4", whole, cwd=folder)
        yield SplitFile(whole, folder, sorted(piece.name for piece in folder.iterdir()))


def comes_out_the_same(broker: Broker, original: SplitFile) -> bool:
    copy = broker.folder / "copy"
    with copy.open("wb") as output:
        kcat(broker, "-C", "-t", "file", "-e", "-f", "%s", "-X", "check.crcs=true", stdout=output)
    filecmp.clear_cache()
    return filecmp.cmp(original.whole, copy, shallow=False)


@pytest.mark.parametrize("codec", CODECS)
def test_a_file_survives_each_codec_and_a_new_shard_count(
    start: Start, original: SplitFile, codec: str
) -> None:
    broker = start("corelog.shards=2", "log.segment.bytes=16777216")
    kcat(broker, "-P", "-t", "file", "-z", codec, *original.pieces, cwd=original.folder)
    assert comes_out_the_same(broker, original)

    broker.restart("corelog.shards=3")
    assert comes_out_the_same(broker, original)
    # librdkafka silently sends uncompressed batches to a broker whose versions it distrusts.
    with broker.segments("file")[0].open("rb") as segment:
        assert CODECS[segment.read(CODEC_POSITION + 1)[-1] & 0b111] == codec
