"""Does for docs/examples/kubernetes.yml what a kubelet would: variables, volumes and probes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from harness.container import Image, Launch, Volume
from harness.installation import give_to_server_user
from harness.monitoring import Endpoint
from harness.paths import ROOT

EXAMPLE = ROOT / "docs/examples/kubernetes.yml"
OBJECTS: dict[str, Any] = {item["kind"]: item for item in yaml.safe_load_all(EXAMPLE.read_text())}
TEMPLATE = OBJECTS["Deployment"]["spec"]["template"]
(CHECK,) = TEMPLATE["spec"]["initContainers"]
(CONTAINER,) = TEMPLATE["spec"]["containers"]
assert all(CHECK[part] == CONTAINER[part] for part in ("image", "envFrom", "volumeMounts"))


class Pod:
    """`local` replaces the example's hosts and names. `secrets` has each Secret's files."""

    def __init__(
        self,
        image: Image,
        folder: Path,
        local: Mapping[str, str],
        secrets: Mapping[str, Mapping[str, str]],
    ) -> None:
        self.http = Endpoint()
        (source,) = CONTAINER["envFrom"]
        assert source["configMapRef"]["name"] == OBJECTS["ConfigMap"]["metadata"]["name"]
        variables = dict(OBJECTS["ConfigMap"]["data"])
        # All pods share this machine's loopback address, so each has a port of its own.
        host, port = variables["WALFERRY_HTTP_LISTEN"].split(":")
        assert host == "0.0.0.0", "a kubelet probes the pod's own address"
        self._port = int(port)
        for old, new in {**local, f"{host}:{port}": self.http.address}.items():
            variables = {name: value.replace(old, new) for name, value in variables.items()}

        volumes = []
        declared = {volume["name"]: volume for volume in TEMPLATE["spec"]["volumes"]}
        for mount in CONTAINER["volumeMounts"]:
            place = folder / mount["name"]
            place.mkdir(parents=True)
            give_to_server_user(place)
            if secret := declared[mount["name"]].get("secret"):
                _project(place, secrets[secret["secretName"]], secret["defaultMode"])
            volumes.append(Volume(place, mount["mountPath"], not mount.get("readOnly")))
        user = "{runAsUser}:{runAsGroup}".format(**TEMPLATE["spec"]["securityContext"])
        self.launch = Launch(image, variables, volumes, user)

    def passes(self, probe: str) -> bool:
        request = CONTAINER[probe]["httpGet"]
        ports = {port["name"]: port["containerPort"] for port in CONTAINER["ports"]}
        try:
            return (
                ports[request["port"]] == self._port
                and self.http.request(request["path"])[0] == 200
            )
        except ConnectionError:
            return False


def _project(folder: Path, files: Mapping[str, str], mode: int) -> None:
    """A kubelet reaches each file through a link, so that it can replace all of them at once."""
    (folder / "..data").mkdir()
    for name, text in files.items():
        file = folder / "..data" / name
        file.write_text(text)
        file.chmod(mode)
        give_to_server_user(file)
        (folder / name).symlink_to(f"..data/{name}")
