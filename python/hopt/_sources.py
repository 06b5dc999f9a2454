"""What users give for a model or a function, in the two forms that the extension module takes."""

import os
from collections.abc import Mapping
from typing import Protocol, TypeAlias, runtime_checkable

from ._native import Tuning


@runtime_checkable
class Message(Protocol):
    """A protocol buffer, such as an onnx.ModelProto."""

    def SerializeToString(self) -> bytes: ...


Path: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = Path | bytes | bytearray | memoryview | Message
Log: TypeAlias = Path | Tuning
Dims: TypeAlias = Mapping[str, int | tuple[int, int]]


def path_or_bytes(source: Source) -> Path | bytes:
    """A string is a path."""
    if isinstance(source, str | os.PathLike):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, Message):
        return source.SerializeToString()
    raise TypeError(f"expected a path, text or bytes, not {type(source).__name__}")


def path_or_text(source: Source) -> Path | bytes:
    """A string is a path if it is one line, and names a file or ends as the name of one does."""
    if not isinstance(source, str):
        return path_or_bytes(source)
    is_named = source.lower().endswith((".onnx", ".te", ".mlir")) and "#" not in source
    if "\n" not in source and (is_named or os.path.exists(source)):
        return source
    return source.encode()
