"""protoc's Python, Java and Go code reads a table whose names are as odd as can be."""

import shutil
import sys

import pytest

from harness.paths import ROOT
from harness.process import run as run_program
from support.formats import TYPED, printed_proto, start_in, values
from support.migrating import run

NAMES = [
    "a b", "a_b", "aB", "a_b_2", "1x", "_", "日本", "語", "class", "from", "descriptor", "Row",
    "optional", "message", "x", "x_bytes", "string", "reset", "get_x", "unknown_fields", "Clear",
    "serialized_size", "default_instance", 'q"\\u\n*/', "StringList", "google", "tags_builder",
    "Event",
]  # fmt: skip

PYTHON = """
import sys, table_pb2
event = table_pb2.Event.FromString(open(sys.argv[1], "rb").read())
print(event.after.total, event.after.placed.seconds, event.after.tags.values[1],
      event.after.HasField("note"), event.after_marks.nulls[0] == event.after.NOTE_FIELD_NUMBER)
"""
JAVA = """
import walferry.PACKAGE.*;
class Main {
    public static void main(String[] args) throws Exception {
        Event event = Event.parseFrom(new java.io.FileInputStream(args[0]));
        Row row = event.getAfter();
        System.out.println(row.getTotal() + " " + row.getPlaced().getSeconds() + " "
            + row.getTags().getValues(1) + " " + row.hasNote() + " "
            + event.getAfterMarks().getNullsList().contains(Row.NOTE_FIELD_NUMBER));
    }
}
"""
GO = """
package main

import (
    "fmt"
    "os"
    table "subscriber/walferry/PACKAGE"
    "google.golang.org/protobuf/proto"
)

func main() {
    data, _ := os.ReadFile(os.Args[1])
    event := &table.Event{}
    if err := proto.Unmarshal(data, event); err != nil {
        panic(err)
    }
    row := event.After
    fmt.Println(row.GetTotal(), row.Placed.Seconds, row.Tags.Values[1], row.Note != nil,
        event.AfterMarks.Nulls[0] == 5)
}
"""
SCRIPTS = {
    "Python": (
        "main.py",
        PYTHON,
        f"protoc --python_out=. *.proto; {sys.executable} main.py record",
    ),
    "Java": (
        "Main.java",
        JAVA,
        """mvn -q -B dependency:copy-dependencies -DoutputDirectory=libs >/dev/null
           protoc --java_out=. *.proto
           javac -encoding UTF-8 -cp 'libs/*' Main.java walferry/*/*.java
           java -cp '.:libs/*' Main record""",
    ),
    "Go": (
        "main.go",
        GO,
        """go build -o protoc-gen-go google.golang.org/protobuf/cmd/protoc-gen-go
           protoc --plugin=./protoc-gen-go --go_out=. *.proto; go run . record""",
    ),
}


@pytest.mark.parametrize(
    "language", ["Python", *(pytest.param(name, marks=pytest.mark.slow) for name in ("Java", "Go"))]
)
def test_generated_code_reads_a_record(pipeline, tmp_path, language):
    odd = ", ".join('"' + name.replace('"', '""') + '" text' for name in NAMES)
    pipeline.db.sql(f"""CREATE TABLE "odd é" (id int PRIMARY KEY, total numeric, placed timestamptz,
                                             tags text[], note text, {odd})""")
    start_in(pipeline, TYPED)
    texts = ", ".join(f"'{number}'" for number in range(len(NAMES)))
    run(
        pipeline,
        f"""INSERT INTO "odd é" VALUES (1, 4.50, '1970-01-02Z', '{{a,b}}', NULL, {texts})""",
    )

    proto = printed_proto(pipeline, '"odd é"')
    record = values(pipeline, "odd-20-c3-a9")[-1].value
    by_number = {field.number: value for field, value in proto.read(record).after.ListFields()}
    assert [by_number[proto.numbers[name]] for name in NAMES] == texts.replace("'", "").split(", ")

    name, source, script = SCRIPTS[language]
    for file in ("java/pom.xml", "go/go.mod", "go/go.sum"):
        shutil.copy(ROOT / "docs/examples" / file, tmp_path)
    (tmp_path / name).write_text(source.replace("PACKAGE", proto.file.package.split(".")[1]))
    (tmp_path / "table.proto").write_text(proto.text)
    (tmp_path / "key.proto").write_text(printed_proto(pipeline, '"odd é"', "--key").text)
    (tmp_path / "record").write_bytes(record)
    printed = run_program(["sh", "-ec", script], cwd=tmp_path)
    assert printed.lower().split()[-5:] == ["4.50", "86400", "b", "false", "true"]
