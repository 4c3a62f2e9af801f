"""ACL bindings, and granting them."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

from kio.schema.errors import ErrorCode

from harness.cluster import Cluster
from harness.wait import until
from harness.wire import Message

Kind = IntEnum("Kind", "ANY TOPIC GROUP CLUSTER TRANSACTIONAL_ID DELEGATION_TOKEN USER")
Pattern = IntEnum("Pattern", "ANY MATCH LITERAL PREFIXED")
Permission = IntEnum("Permission", "ANY DENY ALLOW")
Operation = IntEnum(
    "Operation",
    "ANY ALL READ WRITE CREATE DELETE ALTER DESCRIBE CLUSTER_ACTION DESCRIBE_CONFIGS"
    " ALTER_CONFIGS IDEMPOTENT_WRITE",
)
CLUSTER_NAME = "kafka-cluster"

REFUSALS = {
    Kind.TOPIC: ErrorCode.topic_authorization_failed,
    Kind.GROUP: ErrorCode.group_authorization_failed,
    Kind.CLUSTER: ErrorCode.cluster_authorization_failed,
    Kind.TRANSACTIONAL_ID: ErrorCode.transactional_id_authorization_failed,
}


@dataclass(frozen=True)
class Acl:
    """A binding or, with `None` and `ANY`, a filter. As it stands it matches every binding."""

    principal: str | None = None
    operation: int = Operation.ANY
    kind: int = Kind.ANY
    name: str | None = None
    pattern: int = Pattern.ANY
    host: str | None = None
    permission: int = Permission.ANY

    def but(self, **changes: Any) -> "Acl":
        return replace(self, **changes)

    def creation(self) -> dict[str, Any]:
        return {
            "resource_type": self.kind,
            "resource_name": self.name,
            "resource_pattern_type": self.pattern,
            "principal": self.principal,
            "host": self.host,
            "operation": self.operation,
            "permission_type": self.permission,
        }

    def filter(self) -> dict[str, Any]:
        return {
            "resource_type_filter": self.kind,
            "resource_name_filter": self.name,
            "pattern_type_filter": self.pattern,
            "principal_filter": self.principal,
            "host_filter": self.host,
            "operation": self.operation,
            "permission_type": self.permission,
        }

    @staticmethod
    def read(resource: Message, entry: Message) -> "Acl":
        return Acl(
            entry.principal,
            entry.operation,
            resource.resource_type,
            resource.resource_name,
            resource.pattern_type,
            entry.host,
            entry.permission_type,
        )


def allow(user: str, operation: int, kind: int, name: str = CLUSTER_NAME) -> Acl:
    return Acl(f"User:{user}", operation, kind, name, Pattern.LITERAL, "*", Permission.ALLOW)


def deny(user: str, operation: int, kind: int, name: str = CLUSTER_NAME) -> Acl:
    return allow(user, operation, kind, name).but(permission=Permission.DENY)


def described(cluster: Cluster, matching: Acl, version: int = 3) -> set[Acl]:
    answer = cluster.call("describe_acls", version, **matching.filter())
    assert answer.error_code == ErrorCode.none
    found = [Acl.read(resource, entry) for resource in answer.resources for entry in resource.acls]
    assert len(found) == len(set(found))
    return set(found)


def _held_for(cluster: Cluster, acls: tuple[Acl, ...]) -> set[Acl]:
    principals = {acl.principal for acl in acls}
    return {acl for principal in principals for acl in described(cluster, Acl(principal))}


def grant(cluster: Cluster, *acls: Acl, version: int = 3) -> None:
    """Returns once they are in force."""
    results = cluster.call("create_acls", version, creations=[it.creation() for it in acls]).results
    assert [it.error_code for it in results] == [ErrorCode.none] * len(acls)
    until(f"{acls} are in force", lambda: {*acls} <= _held_for(cluster, acls), 0.005)


def revoke(cluster: Cluster, *acls: Acl) -> None:
    cluster.call("delete_acls", 3, filters=[acl.filter() for acl in acls])
    until(f"{acls} are gone", lambda: not {*acls} & _held_for(cluster, acls), 0.005)


def operations(bits: int) -> set[Operation]:
    """Reads a field of authorised operations."""
    return {operation for operation in Operation if bits >> operation & 1}
