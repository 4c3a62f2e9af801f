"""What cannot run without an engine, a cluster or systemd as process 1, judged by outside tools."""

import re
import shutil
import subprocess
import tomllib

import pytest

from deployment.support.hosts import Launch
from deployment.support.machines import install, machine
from deployment.support.tools import (
    DEPLOY,
    from_conda,
    from_pypi,
    kubernetes_objects,
    kustomized,
)
from harness.install import debian_program
from harness.paths import REPOSITORY
from harness.process import output_of


def test_systemd_accepts_the_unit_and_finds_it_confined(network, release):
    host = machine(network, "node-1")
    install(host, release, "deb")
    units = [f"highwater@{role}.service" for role in ("combined", "controller", "broker")]
    done = host.attempt(Launch(["systemd-analyze", "verify", *units], {}))
    # It only warns of a key or a value that it does not know.
    assert (done.returncode, re.findall(".*highwater.*", done.stderr)) == (0, [])
    security = ["systemd-analyze", "security", "--offline=true", "--threshold=20", units[0]]
    host.run(Launch(security, {}))


def test_the_manifests_fit_the_schemas_of_the_oldest_kubernetes_that_they_name(tmp_path):
    oldest = re.findall(
        r"Kubernetes (\S+) or later", (DEPLOY / "kubernetes/kustomization.yaml").read_text()
    )
    validate = [from_pypi("kubernetes-validate"), "--strict", "--kubernetes-version", *oldest]
    file = tmp_path / "all.yaml"
    file.write_bytes(kustomized())
    # It skips a kind that it does not know.
    assert output_of([*validate, file]).count(b" passed for ") == len(kubernetes_objects())


def test_budgets_and_placement_select_the_pods_of_their_own_set():
    objects = {(it["kind"], it["metadata"]["name"]): it.get("spec") for it in kubernetes_objects()}
    for name in ("highwater-controller", "highwater-broker"):
        template = objects["StatefulSet", name]["template"]
        pod, own = template["spec"], {"matchLabels": template["metadata"]["labels"]}
        assert objects["PodDisruptionBudget", name] == {"maxUnavailable": 1, "selector": own}
        apart = pod["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        assert apart == [{"topologyKey": "kubernetes.io/hostname", "labelSelector": own}]
        assert [it["labelSelector"] for it in pod["topologySpreadConstraints"]] == [own]


def test_the_files_name_the_workspaces_versions():
    package = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["workspace"]["package"]
    assert f"FROM rust:{package['rust-version']}-" in (DEPLOY / "docker/Dockerfile").read_text()
    assert set(re.findall(r"image: \S+:(\S+)", kustomized().decode())) == {package["version"]}


def test_hadolint_accepts_the_dockerfile():
    output_of([from_pypi("hadolint"), DEPLOY / "docker/Dockerfile"])


def test_the_build_context_holds_the_workspace_and_all_that_it_embeds(tmp_path):
    kept = re.findall(r"^!(.+)", (DEPLOY / "docker/Dockerfile.dockerignore").read_text(), re.M)
    for path in kept:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        copy = shutil.copytree if (REPOSITORY / path).is_dir() else shutil.copy
        copy(REPOSITORY / path, tmp_path / path)
    manifest = ["--manifest-path", tmp_path / "Cargo.toml"]
    output_of(["cargo", "tree", "--locked", "--package", "highwater", *manifest])
    sources = [
        it
        for it in tmp_path.glob("crates/*/src/**/*.rs")
        if "tests" not in str(it.relative_to(tmp_path))
    ]
    embedded = [
        source.parent / path
        for source in sources
        for path in re.findall(r'include_(?:str|bytes)!\("([^"]+)"\)', source.read_text())
    ]
    assert embedded
    assert [path for path in embedded if not path.exists()] == []


def test_shellcheck_accepts_the_scripts():
    files = (path for path in DEPLOY.rglob("*") if path.is_file())
    scripts = [path for path in files if path.read_bytes().startswith(b"#!")]
    output_of([from_conda("shellcheck"), *scripts])


@pytest.mark.slow
def test_lintian_finds_no_error_in_the_package(release):
    lintian = [debian_program("lintian"), "--allow-root", "--fail-on", "error"]
    subprocess.run([*lintian, *release.glob("*.deb")], check=True)


@pytest.mark.slow
def test_fish_completes_and_zsh_loads(binary, tmp_path):
    for shell, name in (("fish", "highwater.fish"), ("zsh", "_highwater")):
        (tmp_path / name).write_bytes(output_of([binary, "completions", shell]))
    ask = f"source {tmp_path}/highwater.fish; complete --do-complete 'highwater cluster can-'"
    assert output_of([debian_program("fish"), "--no-config", "-c", ask]).startswith(b"can-stop\t")
    load = f"""
        fpath=({tmp_path} $fpath); autoload -U compinit; compinit -u -D
        autoload +X $_comps[highwater] && functions $_comps[highwater]
    """
    assert b"can-stop" in output_of([debian_program("zsh"), "-f", "-c", load])
