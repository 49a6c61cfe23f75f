"""A crowd that logs in by TLS and SCRAM-SHA-512 and leaves, over and over.

It speaks the protocol itself and derives its key once: a real client spends more on a login than
the broker does, so it could not make a burst.
"""

import asyncio
import hashlib
import hmac
import os
import ssl
import struct
import time
from base64 import b64decode, b64encode
from functools import cache

CROWD = 200
SASL_HANDSHAKE, SASL_AUTHENTICATE = 17, 36


@cache
def client_key(password: str, salt: str, iterations: str) -> bytes:
    salted = hashlib.pbkdf2_hmac("sha512", password.encode(), b64decode(salt), int(iterations))
    return hmac.digest(salted, b"Client Key", "sha512")


async def log_in(address: str, context: ssl.SSLContext, user: str, password: str) -> None:
    host, port = address.split(":")
    reader, writer = await asyncio.open_connection(host, int(port), ssl=context)

    async def call(key: int, version: int, length_format: str, text: str) -> bytes:
        """Sends a request of one field, and returns what follows the answer's error code."""
        request = struct.pack(f">hhih{length_format}", key, version, 0, -1, len(text))
        writer.write(struct.pack(">i", len(request) + len(text)) + request + text.encode())
        answer = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
        if any(answer[4:6]):
            raise ConnectionError(f"the login was refused: {answer!r}")
        return answer[6:]

    await call(SASL_HANDSHAKE, 1, "h", "SCRAM-SHA-512")
    hello = f"n={user},r={os.urandom(12).hex()}"
    # The challenge follows an empty error message and its own length.
    challenge = (await call(SASL_AUTHENTICATE, 0, "i", f"n,,{hello}"))[6:].decode()
    nonce, salt, iterations = (field[2:] for field in challenge.split(","))
    key, reply = client_key(password, salt, iterations), f"c=biws,r={nonce}"
    transcript = f"{hello},{challenge},{reply}".encode()
    signature = hmac.digest(hashlib.sha512(key).digest(), transcript, "sha512")
    proof = bytes(left ^ right for left, right in zip(key, signature, strict=True))
    await call(SASL_AUTHENTICATE, 0, "i", f"{reply},p={b64encode(proof).decode()}")
    writer.close()


def logins(address: str, seconds: str, certificate: str, *account: str) -> dict[str, float]:
    context, started = ssl.create_default_context(cafile=certificate), time.monotonic()

    async def repeat() -> int:
        count = 0
        while time.monotonic() < started + float(seconds):
            await log_in(address, context, *account)
            count += 1
        return count

    async def crowd() -> int:
        return sum(await asyncio.gather(*(repeat() for _ in range(CROWD))))

    return {"logins/s": asyncio.run(crowd()) / (time.monotonic() - started)}
