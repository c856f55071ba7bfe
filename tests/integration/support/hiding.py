"""What the tests of hidden columns share: a secret, and a search for it in all that was written."""

import base64
import hashlib
import hmac
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import Pipeline

SECRET = "HIDDENVALUE"
MASK_KEY = "a key that is long enough to pass"
CARD = f"""CREATE TABLE card (id int PRIMARY KEY, owner text, pin text);
           INSERT INTO card VALUES (1, 'ann', '{SECRET}');"""


def use_mask_key(pipeline: Pipeline, folder: Path, key: str = MASK_KEY) -> None:
    (path := folder / "mask.key").write_text(f"{key}\n")
    pipeline.settings["mask.key_file"] = str(path)


def hashed(text: str, key: str = MASK_KEY) -> str:
    return hmac.new(key.encode(), text.encode(), hashlib.sha256).hexdigest()


def _spellings() -> Iterator[bytes]:
    """The secret as it is, in hex, and in base64 at each of the three alignments."""
    secret = SECRET.encode()
    yield from (secret, secret.hex().encode(), secret.hex().upper().encode())
    for skipped in range(3):
        yield base64.b64encode(secret[skipped : skipped + 9])


_ANY_SPELLING = re.compile(b"|".join(map(re.escape, _spellings())))


def has_secret(data: bytes | str | None) -> bool:
    return bool(_ANY_SPELLING.search(data.encode() if isinstance(data, str) else data or b""))


def _around_secret(data: Any) -> bytes:
    start = min(found.start() for found in _ANY_SPELLING.finditer(data))
    return data[max(start - 60, 0) : start + 30]


def leaks(pipeline: Pipeline) -> list[str]:
    """The places with the secret: any topic, aborted records too, and any command's output."""
    found = [
        f"{record.topic} at {record.offset}: {_around_secret(part)}"
        for record in pipeline.kafka.scan(*pipeline.topics(), committed=False)
        for part in (record.key, record.value, *(value for _, value in record.headers))
        if has_secret(part)
    ]
    for daemon in pipeline.daemons:
        lines = (daemon.log + daemon.output).split("\n")
        found += [f"{daemon.output_path.stem}: {line:.300}" for line in lines if has_secret(line)]
    return found
