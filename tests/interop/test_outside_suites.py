"""The integration suites of franz-go and kafka-python pass as they do against Apache Kafka.

Both skip tests silently when a broker lacks a version, so every skip is named here.
"""

import os
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

import pytest

from brokers import Broker
from conftest import UNLOCKED, Start
from programs import CACHE, franz_go_module, run

# The tests of pkg/kgo that use a broker. Most use none, so check this when the version changes.
# Those of SCRAM run in test_security.py.
FRANZ_GO_TESTS = (
    "^Test(Issue([3-8]|10|Fetch|Produce)|Consume(Topic|Regex$|Max)|Pause|Group(ETL|Simple)|TxnEtl"
    "|Client_Produce|848Regex|AddRemove|DirectPartition|Pooling|HookPollStart$|Ping|UnknownGroup)"
)
# Tests of features that corelog does not have, by what they need.
FRANZ_GO_UNSUPPORTED = {
    "TestShareGroup": "share groups",
    "TestShareGroupETL": "share groups",
    "TestShareGroupAckOnClose": "share groups",
    "TestShareGroupOffsetsAdmin": "share groups",
    "TestConsumeRegexShareSkipsInternal": "share groups",
    "TestOAuthAuth": "OAUTHBEARER",
}
KAFKA_PYTHON_UNSUPPORTED = {"test_alter_replica_log_dirs": "AlterReplicaLogDirs"}


@pytest.mark.parametrize(
    ("nodes", "left_out", "passes"),
    [
        pytest.param(1, ["TestGroupETL", "TestTxnEtl"], 28, id="short"),
        pytest.param(1, [], 30, id="whole", marks=pytest.mark.full),
        # That test stops at the first two topics that give records, and takes them for its own.
        # With several brokers, __consumer_offsets may be one of the two.
        pytest.param(
            3, ["Test848RegexBrokerResolves"], 29, id="three nodes", marks=pytest.mark.full
        ),
    ],
)
def test_franz_go(broker: Broker, left_out: list[str], passes: int) -> None:
    environment = os.environ | {
        "KGO_SEEDS": broker.address,
        "KGO_TEST_RF": str(len(broker.nodes)),
        "KGO_TEST_RECORDS": "10000",
        "KGO_LOG_LEVEL": "none",
    }
    skipped = "|".join(f"^{name}$" for name in [*FRANZ_GO_UNSUPPORTED, *left_out])
    command = f"go test ./pkg/kgo -v -count=1 -timeout=2m -parallel=8 -run={FRANZ_GO_TESTS} -skip={skipped}"
    result = run(*command.split(), cwd=franz_go_module(), env=environment, check=False)
    # pytest shows this if the check fails. The tests run side by side, so all of it matters.
    print(result.stdout, result.stderr)
    report = result.stdout.splitlines()
    assert result.returncode == 0, [line for line in report if "--- FAIL" in line]

    # Against Apache Kafka too, this one skips because Produce is offered from version 0.
    skips = [line.split()[2] for line in report if "--- SKIP" in line]
    assert skips == ["TestIssueProduceBrokerTooOldFailsRecords"]
    assert sum(line.startswith("--- PASS") for line in report) == passes


def kafka_python_source(into: Path) -> Path:
    name = f"kafka_python-{version('kafka-python')}"
    archive = CACHE / f"{name}.tar.gz"
    if not archive.exists():
        download = "-m pip download --no-deps --no-binary kafka-python --dest"
        run(sys.executable, *download.split(), CACHE, name.replace("-", "=="))
    with tarfile.open(archive) as files:
        files.extractall(into, filter="data")
    # The suite imports these two files, which the package leaves out. They only start brokers.
    source = into / name
    (source / "test/__init__.py").touch()
    (source / "test/service.py").write_text("ExternalService = SpawnedService = lambda *_: None")
    return source


@pytest.mark.full
def test_kafka_python(start: Start) -> None:
    broker = start("num.partitions=4", "group.min.session.timeout.ms=1000", *UNLOCKED)
    source = kafka_python_source(broker.folder)
    environment = os.environ | {
        "KAFKA_URI": f"kafka://{broker.address}",
        # The newest release that the suite knows. Without one it skips everything.
        "KAFKA_VERSION": "4.3.0",
        "KAFKA_ROOT": ".",
    }
    files = [
        f"test/integration/test_{part}_integration.py" for part in ["admin", "consumer", "producer"]
    ]
    selection = f"not ({' or '.join(KAFKA_PYTHON_UNSUPPORTED)})"
    flags = ["-k", selection, "--junit-xml=report.xml", "--tb=short", "--show-capture=no"]
    run(sys.executable, "-m", "pytest", *files, *flags, cwd=source, env=environment)

    cases = list(ElementTree.parse(source / "report.xml").iter("testcase"))
    # Against Apache Kafka too, this one skips: it is for brokers before 0.10.1.
    skips = [case.get("name") for case in cases if case.find("skipped") is not None]
    assert skips == ["test_kafka_consumer_offsets_for_time_old"]
    assert len(cases) - len(skips) == 54
