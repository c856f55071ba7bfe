from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

import pytest

from harness.container import Container, Image, Launch
from harness.packages import build_image
from harness.paths import scratch_folder


@pytest.fixture(scope="session")
def archive() -> Iterator[Path]:
    with scratch_folder() as folder:
        yield build_image(folder)


@pytest.fixture(scope="session")
def image(archive: Path) -> Image:
    return Image.unpack(archive, archive.parent)


@pytest.fixture
def new_container(scratch: Path, cleanup: ExitStack) -> Callable[..., Container]:
    """`new_container(launch, *arguments)`: it runs in the background until the test ends."""
    numbers = count()

    def make(launch: Launch, *arguments: str, **options: Any) -> Container:
        container = Container(launch, scratch / f"pod-{next(numbers)}.log", arguments, **options)
        cleanup.callback(container.kill)
        return container

    return make
