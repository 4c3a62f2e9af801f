"""Certificate authorities and their certificates, as PEM files made by `openssl`."""

import ssl
import uuid
from dataclasses import dataclass
from pathlib import Path

from harness import install
from harness.process import output_of
from harness.wire import HOST


@dataclass(frozen=True)
class Identity:
    certificate: Path
    key: Path
    # The key and then the certificate, which is what Kafka calls a PEM key store.
    store: Path


def _make(folder: Path, subject: str, *options: str | Path) -> Identity:
    stem = folder / uuid.uuid4().hex[:12]
    made = Identity(*(stem.with_suffix(suffix) for suffix in (".crt", ".key", ".pem")))
    request = [install.debian_program("openssl"), "req", "-x509", "-config", "/dev/null"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
    files: list[str | Path] = ["-keyout", made.key, "-out", made.certificate]
    output_of([*request, *key, *files, "-days", "2", "-subj", subject, *options])
    made.store.write_text(made.key.read_text() + made.certificate.read_text())
    return made


def issue(signer: Identity, subject: str) -> Identity:
    """For a client, or for a server on loopback. `subject` is like `/O=Shop/CN=till`."""
    return _make(
        signer.key.parent,
        subject,
        *("-CA", signer.certificate, "-CAkey", signer.key),
        *("-addext", "basicConstraints=CA:FALSE"),
        *("-addext", f"subjectAltName=IP:{HOST},DNS:localhost"),
        *("-addext", "extendedKeyUsage=serverAuth,clientAuth"),
    )


def self_signed(folder: Path, subject: str) -> Identity:
    """A client's, which says that it is no authority."""
    return _make(folder, subject, "-addext", "basicConstraints=CA:FALSE")


class Authority:
    """All authorities have one name, so that only a check of signatures tells them apart."""

    def __init__(self, folder: Path) -> None:
        self._own = _make(
            folder,
            "/CN=Test authority",
            *("-addext", "basicConstraints=critical,CA:TRUE"),
            *("-addext", "keyUsage=critical,keyCertSign"),
        )
        self.certificate = self._own.certificate

    def issue(self, subject: str) -> Identity:
        return issue(self._own, subject)

    def trusted(self, identity: Identity | None = None) -> ssl.SSLContext:
        """A client that trusts this authority alone, and shows `identity` if it is asked."""
        context = ssl.create_default_context(cafile=self.certificate)
        if identity:
            context.load_cert_chain(identity.certificate, identity.key)
        return context
