"""Large text dumps through `protoc`, whose C++ is several times as fast as protobuf's Python."""

from __future__ import annotations

import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

from gepass.targets.ge.schema import Message, ModelDef, describe_file

_MOST_UNKNOWN_FIELDS = 16
_UNKNOWN_FIELD = re.compile(
    rb'^input:(\d+):\d+: Message type "ge\.proto\.(\w+)" has no field named "(\w+)"', re.MULTILINE
)


class UnknownField(NamedTuple):
    line: int
    message: str
    name: str


def parse(text: str) -> tuple[Message, list[UnknownField]] | None:
    """The model, and the fields that were skipped. None if protoc does not take the text."""
    schema, data = describe_file(), text.encode()
    messages = {message.name: message for message in schema.message_type}
    skipped: list[UnknownField] = []
    while (result := _run("--encode", schema, data)).returncode:
        found = _UNKNOWN_FIELD.search(result.stderr)
        if found is None or found[2].decode() not in messages:
            return None
        skipped.append(field := UnknownField(int(found[1]), found[2].decode(), found[3].decode()))
        if len(skipped) > _MOST_UNKNOWN_FIELDS:
            return None
        # protoc stops at a field that it does not know, but skips one whose name is reserved.
        messages[field.message].reserved_name.append(field.name)
    try:
        return ModelDef.FromString(result.stdout), skipped
    except DecodeError:
        return None


def to_text(binary: bytes) -> bytes | None:
    result = _run("--decode", describe_file(), binary)
    return None if result.returncode else result.stdout


def _run(mode: str, schema: FileDescriptorProto, data: bytes) -> subprocess.CompletedProcess[bytes]:
    """In a process of its own, since protoc has only the standard streams for this."""
    try:
        with TemporaryDirectory() as folder:
            Path(folder, "schema").write_bytes(FileDescriptorSet(file=[schema]).SerializeToString())
            command = [sys.executable, "-P", "-m", "grpc_tools.protoc", f"{mode}=ge.proto.ModelDef"]
            command += [f"--descriptor_set_in={Path(folder, 'schema')}", schema.name]
            return subprocess.run(command, input=data, capture_output=True)
    except OSError:
        return subprocess.CompletedProcess([], 1, b"", b"")
