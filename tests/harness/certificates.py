"""A certificate authority for one test run, made with the openssl program."""

from dataclasses import dataclass
from pathlib import Path

from .ports import HOST
from .process import run

_NEW_CERTIFICATE = ["openssl", "req", "-x509", "-days", "2", "-newkey", "ec"]
_CURVE = ["-pkeyopt", "ec_paramgen_curve:prime256v1"]


@dataclass(frozen=True)
class Identity:
    certificate: Path
    key: Path


class Authority:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self._folder = folder
        self._root = self._create(f"{folder.name}-root", "-nodes")
        self.certificate = self._root.certificate

    def issue(self, name: str, key_password: str | None = None) -> Identity:
        """For the client `CN=name`, or for a server at the loopback address but no host name."""
        return self._create(
            name,
            *(["-passout", f"pass:{key_password}"] if key_password else ["-nodes"]),
            *["-CA", self._root.certificate, "-CAkey", self._root.key],
            *["-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName=IP:{HOST}"],
        )

    def _create(self, name: str, *options: str | Path) -> Identity:
        made = Identity(self._folder / f"{name}.crt", self._folder / f"{name}.key")
        files = ["-out", made.certificate, "-keyout", made.key]
        run([*_NEW_CERTIFICATE, *_CURVE, "-subj", f"/CN={name}", *files, *options])
        return made
