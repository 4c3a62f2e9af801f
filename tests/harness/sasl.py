"""The client's side of SASL PLAIN (RFC 4616) and SCRAM (RFC 5802), over a `Connection`."""

import hashlib
import hmac
import secrets
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass

from harness.wire import Connection, Message, framed

PLAIN, SCRAM_256, SCRAM_512 = MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_DIGESTS = {SCRAM_256: "sha256", SCRAM_512: "sha512"}

# Sends a token, and returns the server's.
Exchange = Callable[[bytes], bytes]


class RefusedError(Exception):
    def __init__(self, answer: Message) -> None:
        super().__init__(answer)
        self.answer = answer


def salted_password(mechanism: str, password: str, salt: bytes, iterations: int) -> bytes:
    return hashlib.pbkdf2_hmac(_DIGESTS[mechanism], password.encode(), salt, iterations)


def verifier(mechanism: str, salted: bytes) -> tuple[bytes, bytes]:
    """The stored key and the server key, which are what a server keeps."""
    digest = _DIGESTS[mechanism]
    stored_key = hashlib.new(digest, hmac.digest(salted, b"Client Key", digest)).digest()
    return stored_key, hmac.digest(salted, b"Server Key", digest)


@dataclass(frozen=True)
class Login:
    user: str
    password: str
    mechanism: str = SCRAM_256
    # The authorisation identity, if it is to be stated.
    acts_as: str = ""

    def authenticate(self, connection: Connection, version: int = 2) -> list[Message]:
        """A v1 handshake and what follows it. Returns the answers to SaslAuthenticate."""
        answers = []

        def exchange(token: bytes) -> bytes:
            answers.append(_accepted(connection, "sasl_authenticate", version, auth_bytes=token))
            return bytes(answers[-1].auth_bytes)

        _accepted(connection, "sasl_handshake", 1, mechanism=self.mechanism)
        self.converse(exchange)
        return answers

    def authenticate_raw(self, connection: Connection) -> None:
        """A v0 handshake, after which tokens have a length and no header."""

        def exchange(token: bytes) -> bytes:
            connection.socket.sendall(framed(token))
            return connection.read_frame()

        _accepted(connection, "sasl_handshake", 0, mechanism=self.mechanism)
        self.converse(exchange)

    def converse(self, exchange: Exchange) -> None:
        if self.mechanism != PLAIN:
            self._scram(exchange)
        elif surplus := exchange(f"{self.acts_as}\0{self.user}\0{self.password}".encode()):
            raise ValueError(f"PLAIN was answered with {surplus!r}")

    def _scram(self, exchange: Exchange) -> None:
        digest, nonce = _DIGESTS[self.mechanism], secrets.token_hex(12)
        header = f"n,{self.acts_as and f'a={_escaped(self.acts_as)}'},"
        first = f"n={_escaped(self.user)},r={nonce}"
        challenge = exchange(f"{header}{first}".encode()).decode()
        told = dict(part.split("=", 1) for part in challenge.split(","))
        if not told["r"].startswith(nonce) or told["r"] == nonce:
            raise ValueError(f"{challenge} does not extend the nonce {nonce}")
        salted = salted_password(
            self.mechanism, self.password, b64decode(told["s"]), int(told["i"])
        )
        final = f"c={b64encode(header.encode()).decode()},r={told['r']}"
        signed = f"{first},{challenge},{final}".encode()
        client_key = hmac.digest(salted, b"Client Key", digest)
        stored_key, server_key = verifier(self.mechanism, salted)
        signature = hmac.digest(stored_key, signed, digest)
        proof = bytes(a ^ b for a, b in zip(client_key, signature, strict=True))
        verdict = exchange(f"{final},p=".encode() + b64encode(proof))
        if verdict != b"v=" + b64encode(hmac.digest(server_key, signed, digest)):
            raise ValueError(f"{verdict!r} does not prove that the server knows the password")


def _escaped(name: str) -> str:
    return name.replace("=", "=3D").replace(",", "=2C")


def _accepted(connection: Connection, api: str, version: int, **fields: object) -> Message:
    answer = connection.call(api, version, **fields)
    if answer.error_code:
        raise RefusedError(answer)
    return answer
