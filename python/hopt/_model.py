"""ONNX models, with the interface of onnxruntime's sessions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from . import _native, _sources
from ._native import Cache, NodeArg
from ._sources import Dims, Log, Path, Source


@dataclass
class SessionOptions:
    """The options of a session. Other attributes that onnxruntime's have may be set, to no effect.

    Attributes:
        intra_op_num_threads: The most that one call uses. With 0, it is one for each core.
    """

    intra_op_num_threads: int = 0

    if TYPE_CHECKING:

        def __setattr__(self, name: str, value: object) -> None: ...


class _Options(Protocol):
    intra_op_num_threads: int


class Model:
    """A model that is ready to run, as `InferenceSession` and `load` give it."""

    def __init__(self, compiled: _native.Model) -> None:
        self._compiled = compiled

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        run_options: object = None,
        *,
        out: object = None,
        cache: Cache | None = None,
    ) -> list[Any]:
        """Runs the model, and returns the outputs that are named. Many threads may do so at once.

        Args:
            output_names: The outputs to return, in this order. None stands for all but those that
                are in the `cache`.
            input_feed: An array for each input, by its name.
            run_options: It has no effect, and is there for programs written for onnxruntime.
            out: Arrays to write in place: a dict by the outputs' names, or one for each that is
                returned. Such an output is returned as it was given, and any other as NumPy's.
            cache: It holds a decoder's past, which is then left out of `input_feed`, and gets its
                present. A past that is fed all the same takes the place of the cache's.

        Raises:
            TypeError: An array is of the wrong type.
            ValueError: A name, a shape or an index is wrong, or `out` is read-only or overlaps.
            MemoryError: There is no room for the outputs or the workspace.
        """
        return self._compiled.run(output_names, input_feed, out, cache)

    def get_inputs(self) -> list[NodeArg]:
        """Returns the name, the type and the shape of each input."""
        return self._compiled.get_inputs()

    def get_outputs(self) -> list[NodeArg]:
        """Returns the name, the type and the shape of each output."""
        return self._compiled.get_outputs()

    def get_providers(self) -> list[str]:
        """Returns what onnxruntime calls the CPU, on which the model runs."""
        return ["CPUExecutionProvider"]

    def new_cache(self, capacity: int = 0) -> Cache:
        """Returns an empty cache for a decoder, with room for `capacity` positions before it grows.

        Raises:
            ValueError: No output of the model is an input with more positions after it.
        """
        return self._compiled.new_cache(capacity)


class InferenceSession(Model):
    """Compiles an ONNX model for all the shapes that it takes, unless the cache on disk has it.

    Args:
        path_or_bytes: The model's file, its bytes, or an onnx.ModelProto.
        sess_options: A `SessionOptions` of hopt's or of onnxruntime's, for its thread count.
        providers: It has no effect, since the model runs on the CPU.
        provider_options: Likewise.
        threads: The most that one call uses, by default one for each core.
        dims: For some dimensions of the model, a size that fixes it, or the least and the most.
        typical: For some dimensions, the size that the kernels are planned for.
        log: What `tune` has returned, or the path of a tuning log.
        disk_cache: Whether to read and write the cache in ~/.cache/hopt.
        flush_subnormals: Whether calls treat subnormal numbers as zero.

    Raises:
        CompileError: The model is damaged, or has something that hopt does not support.
        OSError: A file cannot be read.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: _Options | None = None,
        providers: object = None,
        provider_options: object = None,
        *,
        threads: int | None = None,
        dims: Dims | None = None,
        typical: Mapping[str, int] | None = None,
        log: Log | None = None,
        disk_cache: bool = True,
        flush_subnormals: bool = False,
    ) -> None:
        if threads is None and sess_options is not None:
            threads = sess_options.intra_op_num_threads
        compiler = _native.Compiler(
            threads=threads,
            log=log,
            dims=[*(dims or {}).items()],
            typical=[*(typical or {}).items()],
            disk_cache=disk_cache,
            flush_subnormals=flush_subnormals,
        )
        super().__init__(compiler.model(_sources.path_or_bytes(path_or_bytes)))


def load(path: Path, *, threads: int | None = None) -> Model:
    """Loads the shared library that `hopt build` has made of a model. Its code runs in this process.

    Args:
        path: The library's file.
        threads: The most that a call uses, for a library that was built with `--threads`.

    Raises:
        OSError: The file cannot be read.
        CompileError: It is not the library of a model.
    """
    return Model(_native.load(path, threads))
