"""Gives hopt-opt a file of bytecode cut short, and with bytes changed. It may only accept or refuse."""

import random
import subprocess
import sys
from pathlib import Path

whole = Path(sys.argv[1]).read_bytes()
draw = random.Random(1)


def is_accepted(data: bytes) -> bool:
    ran = subprocess.run(
        ["hopt-opt"], input=data, capture_output=True, timeout=60, check=False
    )
    is_refused = ran.returncode == 1 and b"error: " in ran.stderr and not ran.stdout
    assert ran.returncode == 0 or is_refused, (data.hex(), ran.returncode, ran.stderr)
    return ran.returncode == 0


assert is_accepted(whole)
for length in [3, 4, 5, len(whole) - 1, *draw.sample(range(6, len(whole)), 12)]:
    assert not is_accepted(whole[:length]), length
for _ in range(int(sys.argv[2])):
    damaged = bytearray(whole)
    for _ in range(draw.randint(1, 3)):
        damaged[draw.randrange(4, len(whole))] = draw.choice(
            [0, 0x80, 0xFF, draw.randrange(256)]
        )
    is_accepted(bytes(damaged))
