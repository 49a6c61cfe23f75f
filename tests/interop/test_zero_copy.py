"""Large fetches from another host, which the broker sends without a copy.

The hosts are two network namespaces. The link between them is slow, so that the kernel holds lent
pages for a while, and a producer has the broker reuse its free pages meanwhile.
"""

import base64
import os
import re
from pathlib import Path

import pytest

from brokers import Corelog
from conftest import only_corelog
from programs import run_isolated

READERS = 6
SCRIPT = f"""
mount -t tmpfs none /run
ip netns add far
ip link add near type veth peer far netns far
ip address add 192.0.2.1/24 dev near && ip link set near up
ip -n far address add 192.0.2.2/24 dev far && ip -n far link set far up
tc qdisc add dev near root tbf rate 200mbit burst 128kb limit 16mb

(ulimit -l "$LOCKED_KIB"; exec "$BROKER" serve --override listeners=PLAINTEXT://192.0.2.1:9092 \\
    --override corelog.shards=2 --override log.retention.check.interval.ms=500 2>log) &
until python3 -c "$GET" readyz 2>/dev/null; do sleep 0.1; done
kcat="kcat -b 192.0.2.1:9092"
read_all="$kcat -C -t lines -e -q -X check.crcs=true -X fetch.message.max.bytes=4000000"
$kcat -P -t lines <lines
$read_all | cmp - lines
python3 -c "$GET" metrics >metrics-near

for _ in $(seq 20); do $kcat -P -t others <lines; done &
for _ in $(seq {READERS}); do ip netns exec far $read_all | cmp - lines; done
python3 -c "$GET" metrics >metrics-far
"""
GET = """
import http.client, sys
connection = http.client.HTTPConnection("127.0.0.1:10092")
connection.request("GET", "/" + sys.argv[1])
response = connection.getresponse()
print(response.read().decode())
sys.exit(response.status != 200)
"""


def lent_bytes(metrics: Path) -> float:
    counts = re.findall(
        r"^corelog_zero_copy_bytes_total\S* (\S+)", metrics.read_text(), re.MULTILINE
    )
    assert counts
    return sum(map(float, counts))


@only_corelog
@pytest.mark.parametrize("locked_kib", [8192, pytest.param(2048, marks=pytest.mark.full)])
def test_another_host_reads_what_was_written(locked_kib: int, tmp_path: Path) -> None:
    lines = b"".join(base64.b64encode(os.urandom(7500)) + b"\n" for _ in range(1500))
    (tmp_path / "lines").write_bytes(lines)
    variables = {"BROKER": str(Corelog.binary()), "GET": GET, "LOCKED_KIB": str(locked_kib)}
    run_isolated(SCRIPT, tmp_path, variables)

    assert lent_bytes(tmp_path / "metrics-near") == 0
    lent = lent_bytes(tmp_path / "metrics-far")
    # A virtual link copies what it delivers, so each connection lends only until it hears of that.
    assert 0 < lent < READERS * len(lines) / 2
