"""What an act needs, and users who have exactly that, or everything else."""

from dataclasses import dataclass
from functools import cache

from compat.security.support import acls
from compat.security.support.acls import Acl, Kind, Operation, Pattern
from compat.security.support.users import User
from harness.cluster import Cluster

# Every name in a scene starts so.
_SCENES = "scene-"


@dataclass(frozen=True)
class Need:
    kind: Kind
    operation: Operation
    # Something else that would do as well.
    alternative: "Need | None" = None

    def __or__(self, other: "Need") -> "Need":
        return Need(self.kind, self.operation, other)

    def __repr__(self) -> str:
        return f"{self.operation.name} on the {self.kind.name}"

    def allowed(self, user: str) -> Acl:
        acl = acls.allow(user, self.operation, self.kind)
        return acl if self.kind == Kind.CLUSTER else acl.but(name=_SCENES, pattern=Pattern.PREFIXED)

    def denied(self, user: str) -> list[Acl]:
        name = acls.CLUSTER_NAME if self.kind == Kind.CLUSTER else "*"
        others = self.alternative.denied(user) if self.alternative else []
        return [acls.deny(user, self.operation, self.kind, name), *others]


def topic(operation: str) -> Need:
    return Need(Kind.TOPIC, Operation[operation])


def group(operation: str) -> Need:
    return Need(Kind.GROUP, Operation[operation])


def cluster(operation: str) -> Need:
    return Need(Kind.CLUSTER, Operation[operation])


def transaction(operation: str) -> Need:
    return Need(Kind.TRANSACTIONAL_ID, Operation[operation])


@cache
def user_with_only(within: Cluster, *needs: Need) -> User:
    user = User.create(within)
    if needs:
        acls.grant(within, *(need.allowed(user.name) for need in needs))
    return user


@cache
def user_with_all_but(within: Cluster, need: Need) -> User:
    user = User.create(within)
    everything = (
        acls.allow(
            user.name, Operation.ALL, kind, acls.CLUSTER_NAME if kind == Kind.CLUSTER else "*"
        )
        for kind in acls.REFUSALS
    )
    acls.grant(within, *everything, *need.denied(user.name))
    return user
