"""How the console is served: from the binary, behind a prefix, and to no other site's advantage."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import Browser, expect

from console.support import api, schema
from console.support.browser import Console, origin
from harness.admin import Topic
from harness.cluster import Cluster, Node
from harness.wire import HOST

PREFIX = "/tools/highwater"


@contextmanager
def site(node: Node) -> Iterator[int]:
    """Another site on loopback: a proxy to `node` below PREFIX, and a blank page elsewhere."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            status, headers, body = 200, [("Content-Type", "text/html")], b"<body>Elsewhere"
            if self.path.startswith(PREFIX):
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                upstream = HTTPConnection(HOST, node.admin_port)
                upstream.request(
                    self.command, self.path.removeprefix(PREFIX), sent, dict(self.headers)
                )
                answer = upstream.getresponse()
                status, headers, body = answer.status, answer.getheaders(), answer.read()
                upstream.close()
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def test_it_works_behind_a_path_prefix(console: Console, topic: Topic) -> None:
    with site(console.node) as port:
        console.base = f"http://{HOST}:{port}{PREFIX}/"
        console.open(f"topics/{topic.name}")
        console.click("Produce")
        console.click("Produce")
        expect(console.toast).to_contain_text("Acknowledged")
        console.open("runbooks/quorum-down")
        expect(console.main.get_by_role("article")).to_be_visible()
        console.page.close()


def test_a_page_of_another_origin_changes_nothing(browser: Browser, topic: Topic) -> None:
    node = topic.cluster.brokers[0]
    with site(node) as port, browser.new_context() as context:
        page = context.new_page()
        page.goto(f"http://{HOST}:{port}/")
        outcomes = page.evaluate(
            """([base, topic]) => {
                const [body, method] = [JSON.stringify({ name: "planted" }), "POST"];
                const headers = { "Content-Type": "application/json" };
                return Promise.all([
                    fetch(`${base}/topics`, { method, body, headers }),
                    fetch(`${base}/topics`, { method, body, headers, mode: "no-cors" }),
                    fetch(`${base}/topics/${topic}`, { method: "DELETE" }),
                    fetch(`${base}/topics`),
                ].map((sent) => sent.then((it) => it.ok, () => false)));
            }""",
            [f"{origin(node)}/api/v1", topic.name],
        )
        assert outcomes == [False] * 4

        page.set_content(f'<iframe src="{origin(node)}/"></iframe>')
        assert not page.frames[1].url.startswith(origin(node))
        page.set_content(
            f'<form method="post" enctype="text/plain" action="{origin(node)}/api/v1/topics">'
            """<input name='{"name":"planted","configs":{"a":"' value='"}}'><button>Go</button>"""
        )
        with page.expect_response(lambda it: it.request.method == "POST") as answer:
            page.get_by_role("button").click()
        assert answer.value.status == 403
    assert api.get(node, "topics/planted") is None
    assert api.get(node, f"topics/{topic.name}")


def test_files_have_their_types_and_are_revalidated(cluster: Cluster) -> None:
    def fetch(path: str, tag: str = "") -> tuple[int, str, str, bytes]:
        connection = HTTPConnection(HOST, cluster.controllers[0].admin_port)
        connection.request("GET", path, headers={"If-None-Match": tag})
        answer = connection.getresponse()
        kind = answer.getheader("Content-Type", "").partition(";")[0]
        return answer.status, kind, answer.getheader("ETag", ""), answer.read()

    for path, expected in [
        ("/", "text/html"),
        ("/console/main.js", "text/javascript"),
        ("/console/style/base.css", "text/css"),
        ("/console/icon.svg", "image/svg+xml"),
    ]:
        status, kind, tag, body = fetch(path, '"another"')
        assert (status, kind, bool(body)) == (200, expected, True)
        assert fetch(path, f'"another", W/{tag}') == (304, expected, tag, b"")
    assert fetch("/")[2] != fetch("/console/main.js")[2]
    for absent in ("/console/absent.js", "/console/core/schema.d.ts", "/console/../Cargo.toml"):
        assert fetch(absent)[0] == 404


def test_the_api_has_every_field_that_the_console_is_typed_against(
    lone: Cluster, pytestconfig: pytest.Config
) -> None:
    served = schema.declarations(api.call(lone.nodes[1], "GET", "openapi.json"))
    if pytestconfig.getoption("write_types"):
        schema.DECLARATIONS.write_text(schema.written(served))
    committed = schema.committed()
    assert "Topic" in committed
    gone = [
        (name, it) for name in committed for it in committed[name] if it not in served.get(name, [])
    ]
    assert gone == [], "run with --write-types, and then tests/lint"
