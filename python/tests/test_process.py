"""hopt among threads, forks, signals, limits and other libraries."""

import json
import os
import pty
import subprocess
import sys
import termios
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import EXAMPLES, MASKED_SUM, model, python, whole, write_decoder
from numpy.testing import assert_array_equal

import hopt


def test_many_threads_call_and_compile_at_once():
    session = hopt.InferenceSession(model(MASKED_SUM))
    negate = hopt.compile("size N input X: f32[N, 2] Y[i: N, j: 2] = -X[i, j]")

    def work(seed):
        x, mask = whole(2, 50 + seed, 2, seed=seed), whole(2, 50 + seed, 1)
        a, b = whole(150, 200 + seed % 3, seed=seed), whole(200 + seed % 3, 160)
        for _ in range(10):
            assert_array_equal(
                session.run(None, {"x": x, "mask": mask})[0], (x * mask).sum(1)
            )
            assert_array_equal(hopt.matmul(a, b, threads=2), a @ b)
            assert_array_equal(negate(x[0, :: 1 + seed % 2]), -x[0, :: 1 + seed % 2])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(24)))


def test_a_call_releases_the_gil():
    # It spins until another thread has seen its mark and has answered, or else it gives up.
    waiting = hopt.compile("""func.func @wait(%flags: memref<2xi64>) -> i64 {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %zero = arith.constant 0 : i64
      %one = arith.constant 1 : i64
      %most = arith.constant 4000000000 : i64
      %answer = scf.while (%seen = %zero) : (i64) -> i64 {
        %spins = memref.atomic_rmw addi %one, %flags[%c0] : (i64, memref<2xi64>) -> i64
        %now = memref.atomic_rmw addi %zero, %flags[%c1] : (i64, memref<2xi64>) -> i64
        %unanswered = arith.cmpi eq, %now, %zero : i64
        %patient = arith.cmpi slt, %spins, %most : i64
        %again = arith.andi %unanswered, %patient : i1
        scf.condition(%again) %now : i64
      } do {
      ^bb0(%last: i64):
        scf.yield %last : i64
      }
      return %answer : i64
    }""")
    flags = np.zeros(2, np.int64)

    def answer():
        while not flags[0]:
            pass
        flags[1] = 42

    threading.Thread(target=answer, daemon=True).start()
    assert waiting(flags)[1] == 42


def test_a_child_runs_and_compiles_after_a_fork_in_the_midst_of_work():
    program = """
        import itertools, os, signal, threading, warnings
        import numpy as np
        import hopt

        warnings.simplefilter("ignore", DeprecationWarning)
        a = np.ones((300, 300), np.float32)
        def is_right(size):
            return (hopt.matmul(a[:size], a, threads=2) == 300).all()
        def go_on(sizes):
            all(map(is_right, sizes))
        assert is_right(300)
        for sizes in [itertools.repeat(300), itertools.cycle(range(1, 290))]:
            threading.Thread(target=go_on, args=[sizes], daemon=True).start()
        for size in range(291, 296):
            if (child := os.fork()) == 0:
                signal.alarm(200)
                os._exit(0 if is_right(300) and is_right(size) else 1)
            print(os.waitpid(child, 0)[1])
    """
    # The interpreter also ends while its other threads compile and run.
    assert python(program).split() == ["0"] * 5


INTERRUPTED = """
    import os, signal, sys, threading, time
    from pathlib import Path
    import numpy as np
    import hopt

    def interrupt():
        while not ({ready}):
            time.sleep(0.01)
        os.killpg(0, signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        {work}
    except KeyboardInterrupt:
        print("stopped")
    # This waits for the work to end.
    hopt._native.before_fork(), hopt._native.after_fork()
    print(hopt.matmul(np.ones(3), np.ones(3)))
"""


def test_ctrl_c_stops_a_compilation(tmp_path):
    source = write_decoder(tmp_path / "model.onnx")
    work = "hopt.InferenceSession(sys.argv[1])"
    program = INTERRUPTED.format(
        ready="list(Path('hopt/kernels').glob('*.entry'))", work=work
    )
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    printed = python(
        program, source, cwd=tmp_path, env=variables, start_new_session=True
    )
    assert printed.split() == ["stopped", "3.0"]
    assert not list(tmp_path.glob("hopt/models/*"))


def test_ctrl_c_stops_a_search_and_keeps_its_trials(tmp_path):
    log = tmp_path / "log.jsonl"
    ready = (
        "os.path.exists(sys.argv[2]) and Path(sys.argv[2]).read_text().count('\\n') > 1"
    )
    work = "hopt.tune(sys.argv[1], log=sys.argv[2], time=10_000)"
    program = INTERRUPTED.format(ready=ready, work=work)
    printed = python(program, EXAMPLES / "softmax.te", log, start_new_session=True)
    assert printed.split() == ["stopped", "3.0"]
    statuses = [json.loads(line)["status"] for line in log.read_text().splitlines()]
    assert len(statuses) > 1 and "crashed" not in statuses


def test_a_lack_of_memory_is_an_exception(tmp_path):
    outer = """f (float[n, 1] x, float[1, m] y) => (float[n, m] z) { z = Mul(x, y) }"""
    inner = """f (float[n, 1] x, float[1, m] y) => (float[n, 1] z) {
        all = Mul(x, y)
        sorted, places = TopK(all, one)
        z = Identity(sorted)
    }""".replace("{", "<int64[1] one = {1}> {", 1)
    for name, text in {"outer": outer, "inner": inner}.items():
        (tmp_path / f"{name}.onnx").write_bytes(model(text))
    program = """
        import resource
        import numpy as np
        import hopt

        sessions = [hopt.InferenceSession(f"{it}.onnx", threads=1) for it in ["outer", "inner"]]
        ones = hopt.compile("size N Y[i: N] = f32(1)", threads=1)
        x = np.ones((20_000, 1), np.float32)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20), resource.RLIM_INFINITY))
        for work in [
            lambda: hopt.matmul(x, x.T),
            lambda: hopt.matmul(x.T, x),
            lambda: ones(N=1 << 30),
            lambda: hopt.InferenceSession("outer.onnx"),
            *(lambda it=it: it.run(None, {"x": x, "y": x.T}) for it in sessions),
        ]:
            try:
                work()
            except MemoryError as error:
                print(error)
        print(sessions[1].run(None, {"x": x[:1], "y": x[:3].T})[0], ones(N=2))
    """
    *errors, last = python(program, cwd=tmp_path).splitlines()
    assert [it.split(":")[0] for it in errors] == ["out of memory"] * 6
    assert last == "[[1.]] [1. 1.]"


def test_a_terminal_shows_progress(tmp_path):
    (tmp_path / "model.onnx").write_bytes(model(MASKED_SUM))
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    program = "import hopt; hopt.InferenceSession('model.onnx', disk_cache=False)"
    variables = os.environ | {"TERM": "xterm"}
    command = [sys.executable, "-c", program]
    subprocess.run(command, cwd=tmp_path, stderr=terminal, env=variables, check=True)
    os.write(terminal, b"end")
    assert b"hopt: [" in os.read(screen, 1 << 16)
    assert python(program, cwd=tmp_path) == ""


@pytest.mark.parametrize("order", [1, -1], ids=["hopt first", "hopt last"])
@pytest.mark.parametrize("other", ["onnxruntime", "torch", "gomp"])
def test_it_shares_a_process(other, order, tmp_path):
    (tmp_path / "model.onnx").write_bytes(model(MASKED_SUM))
    if other == "torch":
        pytest.importorskip("torch", reason="scripts/test-install.sh has it")
    own = "import hopt; print(hopt.matmul(a, a, threads=2)[0, 0])"
    theirs = {
        "onnxruntime": "import onnxruntime; feed = {'x': a[None, :, :2], 'mask': a[None, :, :1]}; "
        "print(onnxruntime.InferenceSession('model.onnx').run(None, feed)[0][0, 0])",
        "torch": "import torch; print((torch.tensor(a) @ torch.tensor(a)).sum().item() / a.size)",
        # As torch does, it loads GCC's OpenMP for all to see, and must get that one's routines.
        "gomp": "gomp = ctypes.CDLL('libgomp.so.1', ctypes.RTLD_GLOBAL); "
        "ctypes.CDLL(None).omp_set_num_threads(400); print(float(gomp.omp_get_max_threads()))",
    }[other]
    start = "import ctypes, numpy; a = numpy.ones((400, 400), 'f')"
    program = "\n".join([start, *[own, theirs][::order] * 2])
    assert python(program, cwd=tmp_path).split() == ["400.0"] * 4


def test_tensors_of_torch_are_read_and_written_in_place():
    torch = pytest.importorskip("torch", reason="scripts/test-install.sh has it")
    a, b = torch.tensor(whole(5, 7)).bfloat16().T, torch.tensor(whole(5, 9)).bfloat16()
    out = torch.zeros(9, 7).T
    assert hopt.matmul(a, b, out=out) is out
    assert torch.equal(out, a.float() @ b.float())
    with pytest.raises(ValueError, match="negated lazily"):
        hopt.matmul(torch.tensor([1 + 2j]).conj().imag, torch.ones(1))


@pytest.mark.skipif(
    len(os.sched_getaffinity(0)) < 2, reason="one core starts no thread"
)
def test_no_room_for_a_threads_stack_is_an_exception():
    program = """
        import os, resource, warnings
        import numpy as np
        import hopt

        text = "input A: f32[300, 300] C[i: 300, j: 300] = sum[k: 300] A[i, k] * A[j, k]"
        square, a = hopt.compile(text, threads=2), np.ones((300, 300), np.float32)
        def attempt(room):
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + room, resource.RLIM_INFINITY))
            try:
                print(square(a)[0, 0], flush=True)
            except MemoryError:
                print("refused", flush=True)
        attempt(4 << 20), attempt(200 << 20)
        warnings.simplefilter("ignore", DeprecationWarning)
        os.wait() if os.fork() else attempt(4 << 20)
    """
    assert python(program).split() == ["refused", "300.0", "refused"]
