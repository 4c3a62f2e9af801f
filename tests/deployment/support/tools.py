"""The outside programs that read and judge the files, installed under `target/outside`."""

import json
import shutil
import sys
from functools import cache
from pathlib import Path
from typing import Any

from harness import install
from harness.paths import REPOSITORY, TESTS
from harness.process import output_of

DEPLOY = REPOSITORY / "deploy"
_CONDA = TESTS / "deployment/conda.txt"
_PYPI = TESTS / "deployment/validators.txt"


@cache
def from_conda(name: str) -> Path:
    def build(folder: Path) -> None:
        create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
        install.run([*create, "--prefix", str(folder / "env"), "--file", str(_CONDA)])

    if shutil.which("micromamba"):
        return install.built("conda", [_CONDA], build) / "env/bin" / name
    if found := shutil.which(name):
        return Path(found)
    raise FileNotFoundError(f"install {name}, or micromamba to have it installed")


@cache
def from_pypi(name: str) -> Path:
    def build(folder: Path) -> None:
        install.run([sys.executable, "-m", "venv", "--without-pip", folder])
        pip = [sys.executable, "-m", "pip", "--python", str(folder / "bin/python"), "install"]
        install.run([*pip, "--quiet", "--disable-pip-version-check", "-r", str(_PYPI)])

    return install.built("validators", [_PYPI], build) / "bin" / name


def compose_model(name: str) -> Any:
    """A Compose file as Compose has checked and resolved it."""
    file = DEPLOY / "compose" / name
    compose = from_conda("docker-compose")
    return json.loads(output_of([compose, "--file", file, "config", "--format", "json"]))


@cache
def kustomized() -> bytes:
    """What `kubectl apply --kustomize` would send."""
    return output_of([from_conda("kustomize"), "build", DEPLOY / "kubernetes"])


def kubernetes_objects() -> Any:
    to_json = "import json, sys, yaml; json.dump(list(yaml.safe_load_all(sys.stdin)), sys.stdout)"
    return json.loads(output_of([from_pypi("python"), "-c", to_json], kustomized()))


def documented(heading: str) -> str:
    """The first shell block under a heading of the manual's page."""
    page = (REPOSITORY / "docs/deployment.md").read_text()
    return page.split(f"# {heading}\n")[1].split("```sh\n")[1].split("```")[0]
