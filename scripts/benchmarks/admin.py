"""A few admin requests, sent directly: Kafka's tools take seconds of CPU to start."""

import socket
import struct

from .brokers import BenchError, Broker

TOPIC, BROKER = 2, 4
LITERAL, PREFIXED = 3, 4
ALL_OPERATIONS, ALLOW = 2, 3
TIMEOUT_MS = 60_000


def text(value: str) -> bytes:
    return struct.pack(">h", len(value.encode())) + value.encode()


def call(broker: Broker, key: int, version: int, body: bytes, error_at: int) -> None:
    """Sends a request about one thing, whose error code is `error_at` bytes into its result."""
    request = struct.pack(">hhi", key, version, 0) + text("bench") + struct.pack(">i", 1) + body
    with socket.create_connection(("127.0.0.1", broker.port), TIMEOUT_MS / 1000) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        # The result follows a size, a correlation id, a throttle time and a count.
        response = connection.makefile("rb").read(16 + error_at + 2)
    if code := int.from_bytes(response[-2:], "big", signed=True):
        raise BenchError(f"{broker.name} answered request {key} with error {code}")


def create_topic(broker: Broker, name: str, partitions: int, replicas: int = 1) -> None:
    body = text(name) + struct.pack(">ihiii?", partitions, replicas, 0, 0, TIMEOUT_MS, False)
    call(broker, 19, 4, body, error_at=len(text(name)))


def delete_topic(broker: Broker, name: str) -> None:
    call(broker, 20, 3, text(name) + struct.pack(">i", TIMEOUT_MS), error_at=len(text(name)))


def configure(broker: Broker, kind: int, name: str, key: str, value: str) -> None:
    """Sets one setting of a topic, or with an empty name of all brokers."""
    change = struct.pack(">i", 1) + text(key) + b"\0" + text(value)
    call(broker, 44, 0, bytes([kind]) + text(name) + change + b"\0", error_at=0)


def allow(broker: Broker, principal: str, pattern: int, topic: str) -> None:
    """Creates an ACL that allows everything on a topic, from any host."""
    resource = bytes([TOPIC]) + text(topic) + bytes([pattern])
    entry = text(principal) + text("*") + bytes([ALL_OPERATIONS, ALLOW])
    call(broker, 30, 1, resource + entry, error_at=0)
