import json

import numpy as np
import pytest
from helpers import command, model, whole
from numpy.testing import assert_array_equal

import hopt

SOURCES = {
    "expression": "input A: f32[40, 30] input B: f32[30, 50]\n"
    "C[i: 40, j: 50] = sum[k: 30] A[i, k] * B[k, j]",
    "mlir": """func.func @f(%A: memref<40x30xf32>, %B: memref<30x50xf32>, %C: memref<40x50xf32>) {
      hop.matmul %A, %B, %C : (memref<40x30xf32>, memref<30x50xf32>, memref<40x50xf32>)
      return
    }""",
    "model": model(
        "f (float[n, 30] A, float[30, 50] B) => (float[n, 50] C) { C = MatMul(A, B) }"
    ),
}
FEED = {"A": whole(40, 30), "B": whole(30, 50)}


def run(kind, **options):
    if kind == "model":
        return hopt.InferenceSession(SOURCES[kind], dims={"n": 40}, **options).run(
            None, FEED
        )[0]
    return hopt.compile(SOURCES[kind], **options)(**FEED)


@pytest.mark.parametrize("kind", SOURCES)
def test_what_is_compiled_can_be_tuned_and_takes_the_log(kind, tmp_path):
    log, dims = tmp_path / "log.jsonl", {"n": 40} if kind == "model" else None
    assert hopt.tune(SOURCES[kind], log=log, trials=3, dims=dims).trials == 3
    found = hopt.tune(SOURCES[kind], log=log, trials=4, dims=dims)
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert (found.trials, len(records), records[0]["status"]) == (1, 4, "ok")
    for given in [found, log]:
        assert_array_equal(run(kind, log=given), FEED["A"] @ FEED["B"])

    # A record that cannot be applied shows that the log is looked into.
    winner = records[0] | {
        "schedule": "M_R = 0",
        "speedup": 9.0,
        "rounds": 31,
        "is_final": True,
    }
    log.write_text(json.dumps(winner) + "\n")
    with pytest.raises((RuntimeWarning, hopt.CompileError), match="log's best|M_R"):
        run(kind, log=str(log))
    with pytest.warns(RuntimeWarning, match="no record for .* with threads=1000"):
        run(kind, log=found, threads=1000)


def test_the_command_and_the_function_share_a_log(tmp_path):
    source, log = tmp_path / "product.te", tmp_path / "log.jsonl"
    source.write_text(SOURCES["expression"])
    command("hopt", "tune", source, "--trials", 2, "--log", log, check=True)
    assert hopt.tune(source, log=log, trials=3, threads=1).trials == 1
    assert hopt.compile(source, log=log, threads=1)(**FEED).dtype == np.float32


def test_a_search_is_refused_before_it_starts(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("not a log\n")
    with pytest.raises(hopt.CompileError, match="not a record of a tuning log"):
        hopt.tune(SOURCES["expression"], log=notes, trials=1)
    assert notes.read_text() == "not a log\n"
    for budget in [{"time": -1}, {"time": float("nan")}, {"trials": 0}]:
        with pytest.raises(ValueError, match="must be positive"):
            hopt.tune(SOURCES["expression"], **budget)
    with pytest.raises(hopt.CompileError, match="nothing to tune"):
        hopt.tune("func.func @f() { return }")
