"""Reads typed protobuf with protoc and Google's runtime, so that no test uses our own reader."""

import json
import re
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from .process import run
from .registry import Registry, schema_id

FRAME = 6  # a zero, the id, and the zero that names the file's first message

_COMMENTED = re.compile(r'^  // ("(?:\\.|[^"\\])*") ".*"\n  optional \S+ (\w+) = (\d+);', re.M)


class Proto:
    """A compiled .proto file. `message` is the class of its first message."""

    def __init__(self, text: str) -> None:
        self.text = text
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "table.proto").write_text(text)
            options = ["--include_imports", "--descriptor_set_out=set"]
            run(["protoc", "-I.", *options, "table.proto"], cwd=folder)
            files = descriptor_pb2.FileDescriptorSet.FromString(Path(folder, "set").read_bytes())
        pool = descriptor_pool.DescriptorPool()
        for file in files.file:
            pool.Add(file)
        self.file = files.file[-1]
        first = pool.FindMessageTypeByName(f"{self.file.package}.{self.file.message_type[0].name}")
        self.message: Any = message_factory.GetMessageClass(first)

    def read(self, record: bytes) -> Any:
        return self.message.FromString(record[FRAME:] if record[:1] == b"\0" else record)

    @property
    def numbers(self) -> dict[str, int]:
        """The number of each column's field, by the column's own name."""
        return {json.loads(column): int(n) for column, _, n in _COMMENTED.findall(self.text)}


compile_proto = cache(Proto)


def own_proto(registry: Registry, framed: bytes) -> Proto:
    assert framed[FRAME - 1] == 0
    return compile_proto(registry.text(schema_id(framed)))


def set_fields(message: Any) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields()}


def breaches(old: Proto, new: Proto) -> list[str]:
    """What Confluent's registry would refuse under BACKWARD, and any reuse of a number."""
    found = [] if old.file.package == new.file.package else ["the package has changed"]
    messages = {message.name: message for message in new.file.message_type}
    for before in old.file.message_type:
        if before.name not in messages:
            found.append(f"{before.name} is gone")
            continue
        after = messages[before.name]
        fields = {field.number: field for field in after.field}
        reserved = {span.start for span in after.reserved_range}
        for field in before.field:
            kept = fields.get(field.number)
            shape = (field.type, field.type_name, field.label)
            if kept and (kept.type, kept.type_name, kept.label) != shape:
                found.append(f"{before.name}.{field.number} has another type")
            if not kept and before.name == "Row" and field.number not in reserved:
                found.append(f"Row.{field.number} is free again")
        found += [f"{s.start} is reused" for s in before.reserved_range if s.start not in reserved]
    return found
