"""Kafka's DumpLogSegments reads corelog's segments and indexes without complaint."""

import re
import struct
from pathlib import Path

from brokers import KAFKA_SCRIPT, PATIENCE, Broker, eventually
from clients import create_topic, numbered, produce, transactional
from programs import CODECS, run

RECORDS_PER_CODEC = 3000
# Every line that the tool prints about healthy files.
HEALTHY = re.compile(
    r"Dumping |Log starting offset: |baseOffset: .* isvalid: true$|\| offset: "
    r"|offset: \d+ position: \d+$|timestamp: \d+ offset: \d+$|.* passed sanity check\.$"
)
# The tool takes each segment's first offset for a gap, in Apache Kafka's own files too.
SEGMENT_START = re.compile(r"Non-consecutive offsets in \S+/0*(\d+)\.log\n  -1 is followed by \1\n")


def fill(broker: Broker) -> None:
    for codec in CODECS:
        settings = [f"compression.type={codec}", "enable.idempotence=true", "batch.num.messages=20"]
        produce(broker, "events", numbered(RECORDS_PER_CODEC, size=1000), *settings)


def dump(files: list[Path], *flags: str) -> str:
    result = run(KAFKA_SCRIPT, "kafka-dump-log", "--files", ",".join(map(str, files)), *flags)
    assert SEGMENT_START.sub("", result.stderr) == ""
    assert [line for line in result.stdout.splitlines() if not HEALTHY.match(line)] == []
    return result.stdout


def dumped_offsets(segments: list[Path]) -> list[int]:
    """Checks the segments and both indexes of each, and returns every record's offset."""
    for suffix in [".index", ".timeindex"]:
        indexes = [segment.with_suffix(suffix) for segment in segments]
        assert all(index.stat().st_size > 0 for index in indexes[:-1])
        # A full dump compares each entry with the batch that it points to.
        dump(indexes)
        dump(indexes, "--index-sanity-check")
    records = dump(segments, "--deep-iteration")
    return [int(offset) for offset in re.findall(r"^\| offset: (\d+)", records, re.MULTILINE)]


def is_whole(segment: Path, end_offset: int) -> bool:
    """Whether the file ends with the batch that reaches the offset, and so has no padding."""
    contents, position, reached = segment.read_bytes(), 0, int(segment.stem)
    while position + 27 <= len(contents) and reached < end_offset:
        base, length, last_delta = struct.unpack_from(">qi11xi", contents, position)
        position, reached = position + 12 + length, base + last_delta + 1
    return (position, reached) == (len(contents), end_offset)


def test_sealed_quiet_and_cleanly_stopped_segments_are_kafka_s(broker: Broker) -> None:
    create_topic(broker, "events", 1, "segment.bytes=1048576")
    fill(broker)
    # A segment that was written on both sides of a crash must be as good as any.
    broker.kill()
    broker.start()
    fill(broker)

    eventually("segments have rolled", lambda: len(broker.segments("events")) >= 7)
    *sealed, active = broker.segments("events")
    assert dumped_offsets(sealed) == list(range(int(active.stem)))

    everything = range(2 * len(CODECS) * RECORDS_PER_CODEC)
    eventually("it is trimmed", lambda: is_whole(broker.segments("events")[-1], len(everything)))
    dump(broker.segments("events")[-1:], "--deep-iteration")

    broker.stop()
    assert dumped_offsets(broker.segments("events")) == list(everything)


def test_markers_and_the_index_of_aborted_transactions_are_kafka_s(broker: Broker) -> None:
    create_topic(broker, "events")
    producer = transactional(broker, "writer")
    for end in [producer.abort_transaction, producer.commit_transaction] * 2:
        producer.begin_transaction()
        producer.produce("events", b"value", partition=0)
        assert producer.flush(PATIENCE) == 0
        end(PATIENCE)
    # This waits until the last marker is written.
    transactional(broker, "writer")
    broker.stop()

    [segment] = broker.segments("events")
    files = f"{segment},{segment.with_suffix('.txnindex')}"
    dumped = run(KAFKA_SCRIPT, "kafka-dump-log", "--deep-iteration", "--files", files).stdout
    assert re.findall(r"endTxnMarker: (\w+)", dumped) == ["ABORT", "COMMIT"] * 2
    aborted = re.findall(r"firstOffset: (\d+) lastOffset: (\d+) lastStableOffset: (\d+)", dumped)
    assert aborted == [("0", "1", "2"), ("4", "5", "6")]
