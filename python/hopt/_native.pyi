import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, final, overload

import numpy as np
from numpy.typing import NDArray

__all__ = [
    "MAX_KEPT_KERNELS",
    "VERSION",
    "Cache",
    "CompileError",
    "Compiler",
    "Function",
    "Model",
    "NodeArg",
    "Tuning",
    "after_fork",
    "before_fork",
    "einsum",
    "kept_kernels",
    "load",
    "main",
    "matmul",
]

_Path: TypeAlias = str | os.PathLike[str]
_Out = TypeVar("_Out")

MAX_KEPT_KERNELS: int
VERSION: str

class CompileError(ValueError): ...

@final
class NodeArg:
    @property
    def name(self) -> str: ...
    @property
    def type(self) -> str: ...
    @property
    def dtype(self) -> np.dtype[Any] | None: ...
    @property
    def shape(self) -> list[int | str | None]: ...

@final
class Function:
    def __call__(self, *arguments: object, **named: object) -> Any: ...
    def get_inputs(self) -> list[NodeArg]: ...
    def get_outputs(self) -> list[NodeArg]: ...

@final
class Cache:
    def __len__(self) -> int: ...
    def __contains__(self, name: str, /) -> bool: ...
    def __getitem__(self, name: str, /) -> NDArray[Any]: ...
    def truncate(self, length: int) -> None: ...

@final
class Model:
    def get_inputs(self) -> list[NodeArg]: ...
    def get_outputs(self) -> list[NodeArg]: ...
    def new_cache(self, capacity: int) -> Cache: ...
    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        out: object,
        cache: Cache | None,
    ) -> list[Any]: ...

@final
class Tuning:
    @property
    def trials(self) -> int: ...
    @property
    def speedup(self) -> float: ...

@final
class Compiler:
    def __new__(
        cls,
        *,
        threads: int | None = None,
        log: _Path | Tuning | None = None,
        dims: Sequence[tuple[str, int | tuple[int, int]]] | None = None,
        typical: Sequence[tuple[str, int]] | None = None,
        entry: str | None = None,
        disk_cache: bool = True,
        flush_subnormals: bool = False,
    ) -> Compiler: ...
    def model(self, source: _Path | bytes) -> Model: ...
    def function(
        self, source: _Path | bytes, constants: dict[str, object]
    ) -> Function: ...
    def tune(
        self,
        source: _Path | bytes,
        log: _Path | None,
        seconds: float | None,
        trials: int | None,
        worker: Sequence[str],
    ) -> Tuning: ...

@overload
def matmul(
    a: object, b: object, /, out: None = None, *, threads: int | None = None
) -> NDArray[Any]: ...
@overload
def matmul(
    a: object, b: object, /, out: _Out, *, threads: int | None = None
) -> _Out: ...
@overload
def einsum(
    subscripts: str, /, *operands: object, out: None = None, threads: int | None = None
) -> NDArray[Any]: ...
@overload
def einsum(
    subscripts: str, /, *operands: object, out: _Out, threads: int | None = None
) -> _Out: ...
def kept_kernels() -> int: ...
def load(path: _Path, threads: int | None) -> Model: ...
def main(arguments: Sequence[str], worker: Sequence[str]) -> int: ...
def before_fork() -> None: ...
def after_fork() -> None: ...
