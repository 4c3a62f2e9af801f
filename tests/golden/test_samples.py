"""Every sample in `data/` opens whole, and its clients can go on where they were."""

import tarfile
from pathlib import Path

import pytest
from kio.schema.errors import ErrorCode

from compat.security.support import users
from compat.support import log, transactions
from compat.support.groups import ClassicMember, ConsumerMember, Group
from golden import survey
from golden.sample import Sample
from harness import admin, products
from harness.sasl import Login
from harness.wait import until

SAMPLES = Sample.all()


def test_the_samples_hold_every_kind_of_file():
    kinds = set()
    for sample in SAMPLES:
        with tarfile.open(sample.archive) as archive:
            kinds |= {Path(name).suffix or Path(name).name for name in archive.getnames()}
    of_nodes = {"identity", "quorum-pin", "clean-stop", "high-watermarks", "timeline"}
    of_logs = {"partition", ".log", ".hwindex", ".checkpoint", ".aborts"}
    of_the_quorum = {"charter", "db", ".witness", "checkpoint", ".snapshot"}
    assert (of_nodes | of_logs | of_the_quorum) - kinds == set()


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda it: it.name)
def test_a_sample_opens_whole_and_goes_on(sample):
    with sample.opened(products.prepare("highwater", "quick")) as cluster:
        seen = survey.of(cluster)
        for part, expected in sample.survey.items():
            assert seen[part] == expected, part
        assert list(cluster.folder.rglob("*.aside")) == []

        for login in sample.clients["users"]:
            assert users.can_log_in(cluster, Login(**login))
        _the_idempotent_producer_goes_on(cluster, sample.clients["idempotent"])
        _the_members_go_on(cluster, sample.clients["members"])
        _the_open_transaction_commits(cluster, sample.clients["open"])


def _the_idempotent_producer_goes_on(cluster, known):
    topic = admin.await_topic(cluster, "moved")
    assert log.append(topic, bytes.fromhex(known["last batch"])) == known["offset"]
    assert log.end_offset(topic) == known["offset"] + 1
    assert log.init_producer(cluster).producer_id > known["id"]


def _the_members_go_on(cluster, known):
    topic = admin.await_topic(cluster, "codecs")
    classic = ClassicMember(Group(cluster, "classic"), "static-1", *known["classic"])
    assert classic.heartbeat() == ErrorCode.none
    consumer = ConsumerMember(Group(cluster, "consumer"), topic, *known["consumer"])
    assert consumer.commit(4) == ErrorCode.none


def _the_open_transaction_commits(cluster, identity):
    topic, group = admin.await_topic(cluster, "transactions"), Group(cluster, "pending")
    found = cluster.call("find_coordinator", 3, key=identity["transactional_id"], key_type=1)
    answer = cluster.nodes[found.node_id].call("end_txn", 5, **identity, committed=True)
    assert answer.error_code == ErrorCode.none
    assert transactions.committed_values(topic) == [b"committed", b"was open"]
    until("the transaction's offset counts", lambda: group.committed(topic) == 7)
