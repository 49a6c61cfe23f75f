"""Java's console producer and group consumer work with their default settings."""

from conftest import Start, each_shard_count
from programs import tool

LINES = [f"line {number}" for number in range(3000)]


@each_shard_count
def test_a_group_reads_what_the_console_producer_wrote_once(start: Start, shards: int) -> None:
    broker = start(f"corelog.shards={shards}", "num.partitions=4")
    consume = "kafka-console-consumer --topic lines --group readers --from-beginning"
    for lines in [LINES[:2000], LINES[2000:]]:
        tool(broker, "kafka-console-producer --topic lines", input="\n".join(lines))
        read = tool(broker, f"{consume} --max-messages {len(lines)} --timeout-ms 60000")
        assert sorted(read.stdout.splitlines()) == sorted(lines)
