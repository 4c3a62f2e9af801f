"""SCRAM users, and sending requests as one."""

import secrets
from dataclasses import dataclass
from typing import Any

from kio.schema.errors import ErrorCode

from compat.security.support import acls
from harness import admin, sasl
from harness.cluster import Cluster
from harness.sasl import Login
from harness.wait import until
from harness.wire import Connection, Message

MECHANISM_IDS = {sasl.SCRAM_256: 1, sasl.SCRAM_512: 2}
ITERATIONS = 4096


def upsertion(login: Login, iterations: int = ITERATIONS) -> dict[str, Any]:
    salt = secrets.token_bytes(16)
    return {
        **deletion(login),
        "iterations": iterations,
        "salt": salt,
        "salted_password": sasl.salted_password(login.mechanism, login.password, salt, iterations),
    }


def deletion(login: Login) -> dict[str, Any]:
    return {"name": login.user, "mechanism": MECHANISM_IDS[login.mechanism]}


def alter(cluster: Cluster, **changes: list[dict[str, Any]]) -> dict[str, ErrorCode]:
    fields = {"deletions": [], "upsertions": [], **changes}
    results = cluster.call("alter_user_scram_credentials", 0, **fields).results
    return {it.user: it.error_code for it in results}


def connect(cluster: Cluster, login: Login, source: str = "", listener: str = "") -> Connection:
    node = cluster.brokers[0]
    connection = Connection(node.ports[listener] if listener else node.port, source=source)
    try:
        login.authenticate(connection)
    except BaseException:
        connection.socket.close()
        raise
    return connection


def can_log_in(cluster: Cluster, login: Login, listener: str = "") -> bool:
    try:
        with connect(cluster, login, listener=listener):
            return True
    except sasl.RefusedError:
        return False


def answers_versions(connection: Connection) -> bool:
    """Whether it has been let in, which shows before any login."""
    try:
        return bool(connection.call("api_versions", 0).api_keys)
    except ConnectionError:
        return False


def credentials(cluster: Cluster, name: str) -> dict[int, int]:
    """The iterations for each of a user's mechanisms."""
    (result,) = cluster.call("describe_user_scram_credentials", 0, users=[{"name": name}]).results
    return {it.mechanism: it.iterations for it in result.credential_infos}


@dataclass(frozen=True)
class User:
    cluster: Cluster
    login: Login

    @staticmethod
    def create(cluster: Cluster, name: str = "", mechanism: str = sasl.SCRAM_256) -> "User":
        """A new user, without ACLs."""
        login = Login(name or admin.unique("user"), admin.unique("secret"), mechanism)
        assert alter(cluster, upsertions=[upsertion(login)]) == {login.user: ErrorCode.none}
        # A refused login is answered late on purpose, so this asks the cheap way first.
        until(f"{login.user} exists", lambda: credentials(cluster, login.user), 0.005)
        until(f"{login.user} can log in", lambda: can_log_in(cluster, login))
        return User(cluster, login)

    @property
    def name(self) -> str:
        return self.login.user

    def allow(self, operation: int, kind: int, name: str = acls.CLUSTER_NAME) -> acls.Acl:
        acl = acls.allow(self.name, operation, kind, name)
        acls.grant(self.cluster, acl)
        return acl

    def connect(self, source: str = "") -> Connection:
        return connect(self.cluster, self.login, source)

    def call(self, api: str, version: int, /, **fields: Any) -> Message:
        with self.connect() as connection:
            return connection.call(api, version, **fields)
