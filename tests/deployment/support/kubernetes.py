"""Kubernetes's part in running the StatefulSets: pods, their names, volumes, probes and hooks.

It follows the fields that decide whether a cluster comes up, so a wrong one hangs here too.
"""

import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from deployment.support.containers import Image
from deployment.support.hosts import Host, Launch, Network, Running
from harness.wait import until

NAMESPACE = "streaming"


def _expanded(text: str, environment: dict[str, str]) -> str:
    return re.sub(r"\$\((\w+)\)", lambda found: environment.get(found[1], found[0]), text)


class Kubernetes:
    def __init__(self, objects: Any, image: Image, network: Network) -> None:
        self.image, self.network = image, network
        self.objects = {(it["kind"], it["metadata"]["name"]): it for it in objects}
        self.sets = [name for kind, name in self.objects if kind == "StatefulSet"]
        self.claims: dict[str, Path] = {}
        self.pods: dict[int, Pod] = {}

    def spec(self, kind: str, name: str) -> Any:
        return self.objects[kind, name]["spec"]

    def ordinals(self, name: str) -> range:
        spec = self.spec("StatefulSet", name)
        start = spec.get("ordinals", {}).get("start", 0)
        return range(start, start + spec["replicas"])

    def apply(self) -> None:
        for name in self.sets:
            for ordinal in self.ordinals(name):
                pod = self.create(name, ordinal)
                if self.spec("StatefulSet", name).get("podManagementPolicy") != "Parallel":
                    pod.wait_until_ready()
        for pod in self.pods.values():
            pod.wait_until_ready()

    def create(self, name: str, ordinal: int) -> "Pod":
        self.pods[ordinal] = Pod(self, name, ordinal)
        return self.pods[ordinal]


class Pod:
    """Each has a new address, as a pod does that replaces another."""

    def __init__(self, cluster: Kubernetes, set_name: str, ordinal: int) -> None:
        self._cluster, self._ordinal = cluster, ordinal
        owner = cluster.spec("StatefulSet", set_name)
        self._spec = owner["template"]["spec"]
        (self._container,) = self._spec["containers"]
        self.host = Host(cluster.network, f"{set_name}-{ordinal}", cluster.image.root)
        self._labels = owner["template"]["metadata"]["labels"] | {
            "apps.kubernetes.io/pod-index": str(ordinal)
        }
        self._service = cluster.spec("Service", owner["serviceName"])
        assert self._service["selector"].items() <= self._labels.items()
        self._domain = f"{owner['serviceName']}.{NAMESPACE}.svc"

        for mount in self._container["volumeMounts"]:
            volume = self._volume(owner, mount["name"])
            self.host.mount(volume, mount["mountPath"], mount.get("readOnly", False))
        if self._container["securityContext"]["readOnlyRootFilesystem"]:
            self.host.make_read_only()
        if self._service.get("publishNotReadyAddresses"):
            self._publish(self.host.address)
        for container in self._spec["initContainers"]:
            assert container["volumeMounts"] == self._container["volumeMounts"]
            self.host.run(self._launch(container))
        self.process = self.host.start(self._launch(self._container))

    def _volume(self, owner: Any, name: str) -> Path:
        cluster, claim = self._cluster, f"{name}-{self.host.name}"
        if any(it["metadata"]["name"] == name for it in owner["volumeClaimTemplates"]):
            if claim not in cluster.claims:
                folder = cluster.claims[claim] = cluster.network.new_folder()
                (folder / "lost+found").mkdir(0o700)
                shutil.chown(folder, group=self._spec["securityContext"]["fsGroup"])
                folder.chmod(0o2775)
            return cluster.claims[claim]
        source = next(it["configMap"]["name"] for it in self._spec["volumes"] if it["name"] == name)
        folder = cluster.network.new_folder()
        for file, text in cluster.objects["ConfigMap", source]["data"].items():
            (folder / file).write_text(text)
        return folder

    def _publish(self, address: str | None) -> None:
        self._cluster.network.publish(f"{self.host.name}.{self._domain}", address)
        if address:
            self._cluster.network.publish(self._domain, address)

    def _environment(self, container: Any) -> dict[str, str]:
        fields = {"metadata.name": self.host.name, "metadata.namespace": NAMESPACE}
        environment: dict[str, str] = {}
        for variable in container["env"]:
            match variable.get("valueFrom"):
                case {"configMapKeyRef": {"name": name, "key": key}}:
                    value = self._cluster.objects["ConfigMap", name]["data"][key]
                case {"fieldRef": {"fieldPath": path}}:
                    label = re.fullmatch(r"metadata\.labels\['(.+)'\]", path)
                    value = self._labels.get(label[1], "") if label else fields[path]
                case _:
                    value = _expanded(variable["value"], environment)
            environment[variable["name"]] = value
        return environment

    def _as_user(self, launch: Launch) -> Launch:
        context = self._spec["securityContext"]
        return replace(launch, user=context["runAsUser"], group=context["runAsGroup"])

    def _launch(self, container: Any) -> Launch:
        environment = self._environment(container)
        arguments = [_expanded(argument, environment) for argument in container["args"]]
        return self._as_user(self._cluster.image.launch(arguments, environment))

    def exec(self, *command: str) -> Launch:
        return self._as_user(self._cluster.image.exec(command, self._environment(self._container)))

    def passes(self, probe: str) -> bool:
        self.process.require_running()
        request = self._container[probe]["httpGet"]
        ports = {it["name"]: it["containerPort"] for it in self._container["ports"]}
        return self.host.http(self.host.address, ports[request["port"]], request["path"])[0] == 200

    def wait_until_ready(self) -> None:
        until(f"{self.host.name} is ready", lambda: self.passes("readinessProbe"))
        self._publish(self.host.address)

    def pre_stop(self) -> Running:
        return self.host.start(
            self.exec(*self._container["lifecycle"]["preStop"]["exec"]["command"])
        )

    def delete(self) -> None:
        self.pre_stop().finish()
        self.process.stop()
        self._publish(None)
        self.host.unplug()
        del self._cluster.pods[self._ordinal]
        # A service's name leads only to pods that exist.
        for pod in self._cluster.pods.values():
            pod._publish(pod.host.address)
