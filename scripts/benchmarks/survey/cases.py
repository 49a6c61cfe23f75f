"""What the survey times, in parts that run in this order.

A call is a driver's operation and its fields, in which `{n}` is the size, and `{last}`, `{middle}`
and `{middle_time}` are places in a log of so many records. Within a part, every case runs at its
first size before any runs at its second, so that a small case meets a small broker.
"""

from dataclasses import dataclass

from ..bursts import PASSWORD, USER

# Of a fixture's first record in each partition. The others follow a millisecond apart.
FIRST_TIME = 1_700_000_000_000
DEFAULTS = (
    f"count={{n}} partitions=1 bytes=10 topic=none name=none codec=none timestamp={FIRST_TIME} "
    "isolation=read_uncommitted protocol=classic end=commit"
)
CODECS = ["gzip", "snappy", "lz4", "zstd"]
LATEST, EARLIEST, GREATEST_TIME = -1, -2, -3

ONE = (1,)
TO_100, TO_1000, TO_10_000 = (1, 10, 100), (1, 100, 1000), (1, 1000, 10_000)
CONNECTIONS = (1, 500, 5000)


@dataclass
class Case:
    title: str
    # The middle one of three is a tenth of the last, and serves only to show corelog's growth.
    sizes: tuple[int, ...]
    call: str
    # Calls that are made first, once for each broker. The call inherits their fields but `count`.
    fixtures: tuple[str, ...] = ()
    # Whether as many other connections as the size stay open meanwhile.
    is_crowded: bool = False


def log(topic: str, fields: str = "") -> tuple[str]:
    return (f"make-log topic={topic} {fields}",)


SINK = log("sink", "count=1")
NARROW = log("narrow", "count=1")
# A record in each partition.
WIDE = log("wide-{n}", "partitions={n}")
COMMITTED = (*WIDE, "commit topic=wide-{n} partitions={n}")
READABLE = (*COMMITTED, "produce topic=wide-{n} partitions={n} count=10")
TOPICS = ("make-topics name=topic-",)
GROUPS = (*NARROW, "make-groups topic=narrow name=group-")
IDS = ("make-transactional-ids name=id-",)
# The commit waits for the coordinators to load, which the members of a crowd do not.
SHARED = (
    *log("shared", "partitions=100 count=100"),
    "commit topic=shared partitions=100 count=100",
)
LOGIN = f"connect listener=SASL_PLAINTEXT user={USER} password={PASSWORD}"


def write_and_read(title: str, sizes: tuple[int, ...], name: str, fields: str) -> list[Case]:
    return [
        Case(f"Produce {title}", sizes, f"produce {fields}", SINK),
        Case(f"Fetch {title}", sizes, f"consume {fields}", log(name, fields)),
    ]


def with_codec(codec: str, counts: tuple[int, ...], lengths: tuple[int, ...]) -> list[Case]:
    many, large = f"codec={codec}", f"codec={codec} count=1 bytes={{n}}"
    return [
        *write_and_read(f"{{n}} x 10 B, {codec}", counts, f"many-{codec}-{{n}}", many),
        *write_and_read(f"1 x {{n}} B, {codec}", lengths, f"large-{codec}-{{n}}", large),
    ]


def look_ups(codec: str, sizes: tuple[int, ...]) -> list[Case]:
    stored = log(f"times-{codec}-{{n}}", f"codec={codec} bytes=100")
    wanted = {
        "time": "timestamp={middle_time} offset={middle}",
        "greatest time": f"timestamp={GREATEST_TIME} offset={{last}}",
    }
    return [
        Case(
            f"ListOffsets by {title} in {{n}} records, {codec}",
            sizes,
            f"list-offsets count=1 {fields}",
            stored,
        )
        for title, fields in wanted.items()
    ]


def on_partitions(title: str, call: str, fixtures: tuple[str, ...] = WIDE) -> Case:
    return Case(f"{title}, {{n}} partitions", TO_10_000, call, fixtures)


PARTS = {
    "records": [
        *with_codec("none", TO_10_000, (1000, 100_000, 1_000_000)),
        *(case for codec in CODECS for case in with_codec(codec, (10_000,), (1_000_000,))),
        Case(
            "Fetch read_committed, {n} commits and aborts",
            TO_1000,
            "consume isolation=read_committed",
            ("make-aborts topic=aborts-{n}",),
        ),
        *look_ups("none", (1, 10_000, 100_000)),
        *look_ups("zstd", (100_000,)),
        Case("Produce and DeleteRecords", ONE, "delete-records", log("trimmed")),
    ],
    "connections": [
        Case("ApiVersions", ONE, "api-versions"),
        Case("Connect and describe the cluster", ONE, "connect"),
        Case("The same with SaslHandshake and SaslAuthenticate", ONE, LOGIN),
        Case("Connect {n} clients at once", CONNECTIONS, "connect-crowd"),
        Case("Produce on {n} connections at once", CONNECTIONS, "produce-crowd", SINK),
        Case("Round trip beside {n} connections", CONNECTIONS, "round-trip count=1", SINK, True),
    ],
    "offsets": [
        Case("FindCoordinator, {n} groups", TO_1000, "find-coordinators", GROUPS),
        Case("ListGroups, {n} groups", TO_1000, "list-groups", GROUPS),
        Case("DescribeGroups, {n} groups", TO_1000, "describe-groups", GROUPS),
        Case("OffsetFetch, {n} groups", TO_1000, "fetch-groups-offsets", GROUPS),
        Case("OffsetCommit and DeleteGroups, {n} groups", TO_100, "delete-groups", NARROW),
    ],
    "groups": [
        Case("Heartbeat", ONE, "heartbeat", NARROW),
        Case("ConsumerGroupHeartbeat of {n} members", TO_1000, "heartbeat-crowd", SHARED),
        Case("ConsumerGroupDescribe, {n} members", TO_1000, "describe-crowd", SHARED),
        Case("{n} members join and leave a consumer group", TO_1000, "join-crowd", SHARED),
    ],
    "transactions": [
        Case("InitProducerId", ONE, "init-producer"),
        Case("InitProducerId with a transactional id", ONE, "fence-producer name=fenced"),
        Case("Abort a transaction", ONE, "transact end=abort", log("aborted")),
        Case("Commit a transaction with offsets", ONE, "transact-offsets", log("copied")),
        Case("DescribeTransactions, {n} ids", TO_1000, "describe-transactions", IDS),
        Case("ListTransactions, {n} ids", TO_1000, "list-transactions", IDS),
    ],
    "access": [
        Case("DescribeAcls, {n} ACLs", TO_1000, "describe-acls", ("make-acls",)),
        Case("CreateAcls and DeleteAcls, {n} ACLs", TO_1000, "create-acls"),
        Case("AlterClientQuotas, {n} users", TO_1000, "alter-quotas"),
        Case("DescribeClientQuotas, {n} users", TO_1000, "describe-quotas", ("alter-quotas",)),
        Case("AlterUserScramCredentials, {n} users", TO_1000, "alter-users"),
        Case(
            "DescribeUserScramCredentials, {n} users", TO_1000, "describe-users", ("alter-users",)
        ),
    ],
    "cluster": [
        Case("DescribeCluster", ONE, "describe-cluster"),
        Case("DescribeQuorum", ONE, "describe-quorum"),
        Case("DescribeConfigs of the broker", ONE, "describe-broker-configs"),
        Case("AddRaftVoter, refused", ONE, "add-voter"),
        Case("RemoveRaftVoter, refused", ONE, "remove-voter"),
        Case("UnregisterBroker, refused", ONE, "unregister-broker"),
        Case("UnregisterController, refused", ONE, "unregister-controller"),
    ],
    "topics": [
        Case("Metadata of all, with {n} topics", TO_1000, "list-topics", TOPICS),
        Case("DescribeTopicPartitions, {n} topics", TO_1000, "describe-topics", TOPICS),
        Case("ListConfigResources, {n} topics", TO_1000, "list-config-resources", TOPICS),
        Case("DescribeConfigs, {n} topics", TO_1000, "describe-configs", TOPICS),
        Case("IncrementalAlterConfigs, {n} topics", TO_1000, "alter-configs", TOPICS),
        Case("AlterConfigs, {n} topics", TO_1000, "replace-configs", TOPICS),
    ],
    "wide": [
        on_partitions("Describe a topic", "describe-topic"),
        on_partitions("DescribeLogDirs", "describe-log-dirs"),
        on_partitions("DescribeProducers", "describe-producers"),
        on_partitions("ListOffsets earliest", f"list-offsets timestamp={EARLIEST} offset=0"),
        on_partitions("ListOffsets latest", f"list-offsets timestamp={LATEST} offset=1"),
        on_partitions("ListOffsets by time", "list-offsets offset=0"),
        on_partitions("OffsetForLeaderEpoch", "find-epoch"),
        on_partitions("Fetch a record from each", "consume"),
        on_partitions("ElectLeaders, not needed", "elect-leaders"),
        on_partitions("AlterPartitionReassignments, no move", "reassign"),
        on_partitions("ListPartitionReassignments", "list-reassignments"),
        on_partitions("OffsetCommit", "commit"),
        on_partitions("OffsetFetch", "fetch-offsets", COMMITTED),
        on_partitions("OffsetCommit and OffsetDelete", "delete-offsets name=deleting"),
        on_partitions("JoinGroup, SyncGroup and LeaveGroup", "join"),
        on_partitions("Join and leave a consumer group", "join protocol=consumer"),
        # The cases above count on one record in each partition.
        on_partitions("Produce a record to each", "produce"),
        on_partitions("Round trip of one record", "round-trip count=1"),
        on_partitions("Commit a transaction", "transact"),
        on_partitions("WriteTxnMarkers", "write-markers"),
    ],
    "commands": [Case("Each command, {n} partitions", TO_10_000, "commands", READABLE)],
    # These leave the brokers files to delete for a long time.
    "deletions": [
        Case("CreateTopics and DeleteTopics, {n} partitions", TO_100, "create-topic"),
        Case("The same with CreatePartitions, {n} partitions", TO_100, "create-partitions"),
        on_partitions("Produce and DeleteRecords", "delete-records"),
    ],
}
