"""Key and trust stores, made by openssl and keytool the way that Kafka's guides make them."""

import shlex
from pathlib import Path

from programs import run

PASSWORD = "store-secret"
KEY_PASSWORD = "key-secret"
# The client's subject as Java prints it, which is its user's name.
CLIENT = r"1.2.840.113549.1.9.1=#1603614062,CN=alice,O=Shop\, Inc.,C=DE"

SIGN = "openssl x509 -req -CA root.pem -CAkey root.key -copy_extensions copy"
IN_STORE = f"-noprompt -storepass {PASSWORD} -keystore"
COMMANDS = [
    "openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=root -keyout root.key -out root.pem",
    (
        "openssl req -newkey rsa:2048 -noenc -subj /CN=node -addext subjectAltName=IP:127.0.0.1"
        " -keyout node.key -out node.csr"
    ),
    f"{SIGN} -in node.csr -out node.pem",
    f"{SIGN} -in node.csr -out renewed.pem",
    # Without extensions, OpenSSL before 3.2 makes a certificate of X.509 version 1.
    (
        "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout client.key"
        " -subj '/C=DE/O=Shop, Inc./CN=alice/emailAddress=a@b' -out client.csr"
    ),
    f"{SIGN} -in client.csr -out client.pem",
    "openssl req -x509 -key node.key -subj /CN=root -out impostor.pem",
    "openssl x509 -req -CA impostor.pem -CAkey node.key -in client.csr -out forged.pem",
    *(
        f"openssl pkcs12 -export -inkey {key}.key -in {name}.pem -certfile root.pem -name node"
        f" -passout pass:{PASSWORD} -out {name}.p12"
        for name, key in [("node", "node"), ("renewed", "node"), ("client", "client")]
    ),
    f"openssl pkcs12 -export -legacy -inkey node.key -in node.pem -passout pass:{PASSWORD} -out old.p12",
    f"openssl pkcs8 -topk8 -in node.key -passout pass:{KEY_PASSWORD} -out aes.key",
    f"openssl pkcs8 -topk8 -v1 PBE-SHA1-3DES -in node.key -passout pass:{KEY_PASSWORD} -out 3des.key",
    "openssl rsa -traditional -in node.key -out pkcs1.key",
    (
        f"keytool -importkeystore -srckeystore node.p12 -srcstorepass {PASSWORD} -srcalias node"
        f" -deststoretype JKS -destkeystore node.jks -deststorepass {PASSWORD}"
        f" -destkeypass {KEY_PASSWORD}"
    ),
    f"keytool -importcert -file root.pem -storetype JKS {IN_STORE} trust.jks",
    f"keytool -importcert -file root.pem -storetype PKCS12 {IN_STORE} trust.p12",
    # Whatever its name, this one is PKCS#12.
    f"keytool -genkeypair -keyalg EC -dname CN=node -ext san=ip:127.0.0.1 {IN_STORE} self.jks",
    f"openssl pkcs12 -in self.jks -nokeys -passin pass:{PASSWORD} -out self.pem",
]


def make_stores(folder: Path) -> Path:
    for command in COMMANDS:
        run(*shlex.split(command), cwd=folder)
    for name in ["aes", "3des", "pkcs1"]:
        parts = [(folder / file).read_text() for file in [f"{name}.key", "node.pem"]]
        (folder / f"{name}.pem").write_text("".join(parts))
    return folder
