"""Compiling expressions and MLIR, and tuning those and models."""

from collections.abc import Mapping

from . import _commands
from ._native import Compiler, Function, Tuning
from ._sources import Dims, Log, Path, Source, path_or_text


def compile(
    source: Source,
    *,
    constants: Mapping[str, object] | None = None,
    entry: str | None = None,
    threads: int | None = None,
    log: Log | None = None,
    flush_subnormals: bool = False,
) -> Function:
    """Compiles a tensor expression or an MLIR function.

    Args:
        source: Its text, or the path of its file.
        constants: Arrays for an expression's constants. Each is copied and packed once, and calls
            then leave it out.
        entry: The MLIR function to compile, if there are several and none is `main`.
        threads: The most that one call uses, by default one for each core.
        log: What `tune` has returned, or the path of a tuning log.
        flush_subnormals: Whether calls treat subnormal numbers as zero.

    Raises:
        CompileError: The source is refused. The message has the line and the column.
    """
    compiler = Compiler(
        threads=threads, log=log, entry=entry, flush_subnormals=flush_subnormals
    )
    return compiler.function(path_or_text(source), dict(constants or {}))


def tune(
    source: Source,
    *,
    log: Path | None = None,
    time: float | None = None,
    trials: int | None = None,
    threads: int | None = None,
    dims: Dims | None = None,
    typical: Mapping[str, int] | None = None,
) -> Tuning:
    """Searches for faster kernels by measuring them, and returns a log of what it has found.

    Give that, or its file, as the `log` of `compile` or `InferenceSession`, with the same
    `threads`, `dims` and `typical`.

    Args:
        source: Any source that `compile` or `InferenceSession` takes. Of MLIR, every function is tuned.
        log: A file that keeps each trial as it ends. A search goes on from what the file has, so
            Ctrl-C loses nothing.
        time: The seconds to search for. With no `trials` either, it is 60.
        trials: Stop when the log has this many trials of these kernels.
        threads: The most that one call of a kernel uses, by default one for each core.
        dims: As for `InferenceSession`.
        typical: As for `InferenceSession`.
    """
    compiler = Compiler(
        threads=threads,
        dims=[*(dims or {}).items()],
        typical=[*(typical or {}).items()],
    )
    return compiler.tune(path_or_text(source), log, time, trials, _commands.worker())
