"""The secured cluster: its listeners, certificates and first users."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import sasl
from harness.certificates import Authority
from harness.cluster import Access, Cluster, Settings, Topology, running
from harness.products import Product
from harness.sasl import Login

# Super users. The harness is the first, and nodes are the second to controllers.
OPERATOR = Login("operator", "operator-secret", sasl.PLAIN)
NODE = Login("node", "node-secret", sasl.PLAIN)
# Made by `format`, and a super user too. Brokers are this one to each other.
FOUNDER = Login("founder", "founder-secret", sasl.SCRAM_512)
# These have no ACLs, unless a case gives them some.
PLAIN_USER = Login("plain", "plain-secret", sasl.PLAIN)
METRICS_TOKEN = "scraper-secret"

LISTENERS = {
    "SASL_PLAINTEXT": "SASL_PLAINTEXT",
    "SASL_SSL": "SASL_SSL",
    "SSL": "SSL",
    # Its sessions last `SESSION_MS`.
    "BRIEF": "SASL_PLAINTEXT",
    # Its setting for PLAIN lists no users.
    "UNLISTED": "SASL_PLAINTEXT",
}
SESSION_MS = 1200
LOGIN_BYTES = 20_000
CONNECTIONS_PER_ADDRESS = 100


def jaas(login: Login, *accepted: Login) -> str:
    module = "plain.Plain" if login.mechanism == sasl.PLAIN else "scram.Scram"
    options = {"username": login.user, "password": login.password}
    options |= {f"user_{it.user}": it.password for it in accepted}
    listed = " ".join(f'{key}="{value}"' for key, value in options.items())
    return f"org.apache.kafka.common.security.{module}LoginModule required {listed};"


class Keys:
    """The cluster's authority, and the certificate of its nodes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.authority = Authority(folder)
        self.node = self.authority.issue(client_subject(NODE.user))


def client_subject(name: str) -> str:
    """The subject that the mapping rules turn into `name`, in lower case."""
    return f"/O=Example/OU=clients/CN={name}"


def _settings(keys: Keys) -> Settings:
    logins = {"listener.name.controller.plain.sasl.jaas.config": jaas(NODE, NODE)}
    for listener in ("sasl_plaintext", "sasl_ssl", "brief", "unlisted"):
        for mechanism in sasl.MECHANISMS:
            text = jaas(NODE, OPERATOR, PLAIN_USER) if mechanism == sasl.PLAIN else jaas(FOUNDER)
            logins[f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config"] = text
    logins["listener.name.unlisted.plain.sasl.jaas.config"] = jaas(NODE)
    return {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(keys.node.store),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(keys.authority.certificate),
        "listener.name.ssl.ssl.client.auth": "required",
        "ssl.principal.mapping.rules": "RULE:^CN=([^,]+),OU=clients,O=Example$/$1/L,DEFAULT",
        "sasl.enabled.mechanisms": ",".join(sasl.MECHANISMS),
        "listener.name.controller.sasl.enabled.mechanisms": sasl.PLAIN,
        "sasl.mechanism.controller.protocol": sasl.PLAIN,
        "inter.broker.listener.name": "SASL_SSL",
        "sasl.mechanism.inter.broker.protocol": FOUNDER.mechanism,
        **logins,
        **{
            f"listener.name.brief.{mechanism.lower()}.connections.max.reauth.ms": SESSION_MS
            for mechanism in sasl.MECHANISMS
        },
        "sasl.server.max.receive.size": LOGIN_BYTES,
        "max.connections.per.ip": CONNECTIONS_PER_ADDRESS,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": ";".join(f"User:{it.user}" for it in (OPERATOR, NODE, FOUNDER)),
        "admin.metrics.token": METRICS_TOKEN,
        # The rest keep one node quick, and its leaders and records where they are.
        "auto.leader.rebalance.enable": "false",
        "group.initial.rebalance.delay.ms": 0,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "group.consumer.max.session.timeout.ms": 600_000,
        "group.consumer.session.timeout.ms": 600_000,
        "log.cleaner.dedupe.buffer.size": 4 << 20,
    }


_ONE_NODE = Topology.combined(1)


@contextmanager
def secured(
    product: Product,
    keys: Keys,
    settings: Settings | None = None,
    topology: Topology = _ONE_NODE,
    controller_protocol: str = "SASL_SSL",
) -> Iterator[Cluster]:
    founder = f"{FOUNDER.mechanism}=[name={FOUNDER.user},password={FOUNDER.password}]"
    access = Access(LISTENERS, controller_protocol, ("--add-scram", founder), OPERATOR.authenticate)
    with running(product, topology, {**_settings(keys), **(settings or {})}, access) as cluster:
        yield cluster
