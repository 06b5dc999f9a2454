"""Runs a pool as its users do. Each scenario has a server of its own, and they run side by side."""

import json
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

NATS = shutil.which("nats-server", path=os.environ["PATH"] + ":/usr/sbin")
SECRET = "s3cret-of-the-pool"
# No step takes this long unless it has failed.
FOR_EVER = 300
started = []


def wait_for(found):
    end = time.monotonic() + FOR_EVER
    while not (result := found()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.02)
    return result


def start(name, *command, env=None):
    """What it prints goes to NAME.out."""
    with open(f"{name}.out", "w") as out:
        process = subprocess.Popen(
            command,
            stdout=out,
            stderr=out,
            env=os.environ | (env or {}),
            start_new_session=True,
        )
    started.append(process)
    return process


def printed(name):
    return Path(f"{name}.out").read_text()


def serve(name, *flags):
    """Returns the server and its URL."""
    server = start(
        name, NATS, "-js", "-sd", name, "-a", "127.0.0.1", "-p", "-1", *flags
    )
    wait_for(lambda: "Server is ready" in printed(name))
    return server, "nats://" + re.search(r"connections on (\S+)", printed(name))[1]


def join(name, url, *flags, env=None):
    worker = start(name, "hopt", "pool", "join", url, "--name", name, *flags, env=env)
    wait_for(lambda: printed(name))
    assert f"{name} measures for " in printed(name), printed(name)
    return worker


def hopt(*arguments, status=0, env=None):
    ran = subprocess.run(
        ["hopt", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=FOR_EVER,
        env=os.environ | (env or {}),
    )
    assert ran.returncode == status and SECRET not in ran.stdout, (
        arguments,
        ran.stdout,
    )
    return ran.stdout


def refused(words, *arguments, env=None):
    said = hopt(*arguments, status=1, env=env)
    assert words in said, said


def tune(url, log, trials, *files):
    budget = ["--trials", str(trials), "--timeout", "10m", "--pool-wait", "10m"]
    return ["tune", *(files or ["dense.te"]), "--pool", url, "--log", log, *budget]


def records(log):
    text = Path(log).read_text() if Path(log).exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def check_each_is_sound_and_new(log):
    found = records(log)
    assert all(record["status"] == "ok" for record in found), found
    assert len(
        {(it["workload"], it["schedule"], it["is_final"]) for it in found}
    ) == len(found)


def child_of(worker):
    lists = Path(f"/proc/{worker.pid}/task").glob("*/children")
    (child,) = "".join(each.read_text() for each in lists).split()
    return int(child)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1].startswith("Z")
    except OSError:
        return True


def a_search_is_shared_and_its_log_applies():
    _, url = serve("shared")
    assert hopt("pool", "status", url) == "The pool has no workers.\n"
    machine = {"version": 1, "cpu": "x86-64", "fma_latency": 4, "fma_ports": 1}
    machine["cpu"] = "x86-64" if os.uname().machine == "x86_64" else "cortex-a72"
    machine["caches"] = [{"kib": kib, "ways": 8} for kib in [16, 128, 1024]]
    Path("board.json").write_text(json.dumps(machine))
    for name in ["ash", "elm"]:
        join(name, url, "--cpu", "board.json")
    cpu = machine["cpu"]
    refused(
        f"with --cpu, it can tune for {cpu}",
        *tune(url, "none.jsonl", 1),
        "--cpu",
        "apple-m1",
    )
    assert not Path("none.jsonl").exists()

    sketches = ["tune", sys.argv[1], "--print-sketches", "--cpu"]
    assert hopt(*sketches, cpu, "--pool", url) == hopt(*sketches, "board.json")
    said = hopt(*tune(url, "shared.jsonl", 12, "dense.te", sys.argv[1]), "--cpu", cpu)
    assert re.search(rf"s left; 2 {cpu} workers: ash \d+, elm \d+", said), said
    done = {
        name: int(count)
        for name, count in re.findall(r"^(ash|elm) +(\d+)$", said, re.M)
    }
    assert sum(done.values()) == len(records("shared.jsonl")) > 8, said
    check_each_is_sound_and_new("shared.jsonl")
    status = hopt("pool", "status", url)
    assert (
        len(re.findall(rf"^(ash|elm) +{cpu} +\d+ +\S+ +[1-9]\d* +idle$", status, re.M))
        == 2
    )
    # A terminal of 80 columns cuts the first line of the progress short.
    screen, terminal = pty.openpty()
    command = ["hopt", *tune(url, "terminal.jsonl", 1), "--cpu", cpu]
    subprocess.run(
        command, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True
    )
    os.write(terminal, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(screen, 1 << 16)
    assert f"2 {cpu} workers: ash".encode() in shown, shown
    assert "warning" not in hopt(
        "run", "dense.te", "--cpu", "board.json", "--log", "shared.jsonl", "--verify"
    )


def a_search_outlives_its_workers_and_itself():
    _, url = serve("faults")
    log = "faults.jsonl"
    workers = {}
    for name in ["killed", "frozen", "interrupted"]:
        workers[name] = join(name, url)
    tuner = start("tuner", "hopt", *tune(url, log, 1000))
    wait_for(
        lambda: len(re.findall(r" [1-9]\d* +(idle|busy)", hopt("pool", "status", url)))
        == 3
    )
    # With its child stopped, each worker keeps the job that it has.
    children = {name: child_of(worker) for name, worker in workers.items()}
    for child in children.values():
        os.kill(child, signal.SIGSTOP)
    wait_for(lambda: hopt("pool", "status", url).count("busy") == 3)
    refused("another `hopt tune` is tuning", *tune(url, log, 1000))
    workers["killed"].kill()
    workers["frozen"].send_signal(signal.SIGSTOP)
    os.killpg(workers["interrupted"].pid, signal.SIGINT)
    assert workers["interrupted"].wait() == -signal.SIGINT
    wait_for(
        lambda: has_ended(children["killed"]) and has_ended(children["interrupted"])
    )
    wait_for(lambda: "has no worker for" in printed("tuner"))

    before = len(records(log))
    join("late", url)
    os.kill(children["frozen"], signal.SIGCONT)
    wait_for(lambda: len(records(log)) >= before + 7)
    workers["frozen"].send_signal(signal.SIGCONT)
    tuner.kill()
    tuner.wait()
    kept = records(log)
    hopt(*tune(url, log, len(kept) + 8))
    assert records(log)[: len(kept)] == kept and len(records(log)) > len(kept)
    check_each_is_sound_and_new(log)


def certify(name, *flags):
    request = [
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
    ]
    files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
    subprocess.run(
        ["openssl", *request, *files, *flags], check=True, capture_output=True
    )


def as_on_windows(name, text):
    Path(name).write_bytes(("\ufeff" + text).replace("\n", "\r\n").encode())


def tls_and_a_token_keep_others_out():
    certify("ca")
    certify("stranger")
    signed = [
        "-CA",
        "ca.pem",
        "-CAkey",
        "ca.key",
        "-addext",
        "basicConstraints=CA:FALSE",
    ]
    certify("server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    certify("client", *signed)
    tls = ["--tlsverify", "--tlscacert", "ca.pem", "--tlscert", "server.pem"]
    _, url = serve("tls", *tls, "--tlskey", "server.key", "--auth", SECRET)
    url = url.replace("nats", "tls")
    as_on_windows("token", SECRET + "\n")
    as_on_windows("windows.pem", Path("ca.pem").read_text())
    own = ["--tls-cert", "client.pem", "--tls-key", "client.key"]
    trust = ["--tls-ca", "windows.pem", *own]
    worker = join("oak", url, *trust, env={"HOPT_POOL_TOKEN": SECRET})
    hopt(*tune(url, "tls.jsonl", 2), *trust, "--token-file", "token")
    assert len(records("tls.jsonl")) == 2
    environment = Path(f"/proc/{child_of(worker)}/environ").read_text()
    assert SECRET not in printed("oak") + Path("tls.jsonl").read_text() + environment

    status = ["pool", "status", url]
    refused("refused the login", *status, *trust)
    refused(
        "refused the login",
        "pool",
        "join",
        url,
        *trust,
        env={"HOPT_POOL_TOKEN": SECRET + "!"},
    )
    refused(
        "certificate",
        *status,
        "--tls-ca",
        "stranger.pem",
        *own,
        "--token-file",
        "token",
    )
    refused("cannot reach", *status, "--tls-ca", "ca.pem", "--token-file", "token")
    refused("'token' has no certificate", *status, "--tls-ca", "token")
    refused("'token' has no unencrypted private key", *status, *own[:3], "token")
    refused("cannot use 'ca.key' with 'client.pem'", *status, *own[:3], "ca.key")
    refused("'token' is no NATS credentials file", *status, "--creds", "token")
    refused("'ca.pem' must have one line", *status, "--token-file", "ca.pem")
    refused("'/dev/null' has no token", *status, "--token-file", "/dev/null")

    _, url = serve("plain", "--user", "me", "--pass", SECRET)
    login = {"HOPT_POOL_USER": "me", "HOPT_POOL_PASSWORD": SECRET}
    hopt("pool", "status", url, env=login)
    refused("have no TLS", "pool", "status", url, "--tls-ca", "ca.pem", env=login)
    refused("set either", "pool", "status", url, env={"HOPT_POOL_PASSWORD": SECRET})


def a_bad_address_is_an_error():
    with socket.socket() as mute:
        mute.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{mute.getsockname()[1]}"
        for command in [["pool", "join", place], tune(place, "never.jsonl", 1)]:
            refused(f"cannot reach a NATS server at nats://{place}", *command)
        mute.listen()
        refused("timed out", "pool", "status", place)
        url = f"nats://me:{SECRET}@{place}"
        for command in [
            ["pool", "join", url],
            ["pool", url],
            tune(url, "never.jsonl", 1),
        ]:
            refused("the pool's URL has a login in it", *command)
        refused("--device", *tune(place, "never.jsonl", 1), "--device", "cuda")
    refused(
        "--pool", "tune", "dense.te", "--log", "never.jsonl", "--token-file", "token"
    )
    assert not Path("never.jsonl").exists()


scenarios = [
    a_search_is_shared_and_its_log_applies,
    a_search_outlives_its_workers_and_itself,
    tls_and_a_token_keep_others_out,
    a_bad_address_is_an_error,
]
assert NATS, "`scripts/setup.sh --tests` installs nats-server"
# A shell that runs this in the background has it ignore Ctrl-C, and the workers would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with ThreadPoolExecutor(len(scenarios)) as threads:
        for outcome in [threads.submit(scenario) for scenario in scenarios]:
            outcome.result()
finally:
    for process in started:
        process.kill()
        process.wait()
