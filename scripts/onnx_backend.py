"""Has the ONNX standard's own test runner drive hopt.backend, and counts its verdicts.

    onnx_backend.py [PATTERN]

It needs the wheel. It lists each test that has an unexpected result or error, and then fails.
"""

import os
import re
import sys
import tempfile
import unittest
import warnings
from collections import Counter, defaultdict

import onnx.backend.test

import hopt.backend

# docs/python.md says how and why these differ.
KNOWN = re.compile(
    "test_(averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    "|geglu(_approximate_none)?(_expanded)?|logsoftmax_small_log_probability_float(32|64)_.*)_cpu"
)


def verdict(test: unittest.TestCase) -> str:
    try:
        test.debug()
    except hopt.CompileError:
        return "refused"
    except unittest.SkipTest:
        return "skipped"
    except Exception as error:
        found = "wrong" if isinstance(error, AssertionError) else "failed"
        if found == "wrong" and KNOWN.search(test.id()):
            return "known to differ"
        print(f"{found}: {test.id()}: {' '.join(str(error).split())[:300]}", flush=True)
        return found
    return "passed"


def main(pattern: str = "") -> None:
    warnings.simplefilter("ignore")
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for group, case in onnx.backend.test.BackendTest(
        hopt.backend.Backend
    ).test_cases.items():
        for name in unittest.defaultTestLoader.getTestCaseNames(case):
            if name.endswith("_cpu") and re.search(pattern, name):
                counts[group][verdict(case(name))] += 1
    for group, own in counts.items():
        print(
            f"{group}: {own.total()} tests,",
            ", ".join(f"{n} {it}" for it, n in own.most_common()),
        )
    sys.exit(any(own["wrong"] + own["failed"] for own in counts.values()))


if __name__ == "__main__":
    # The runner writes the inputs of its whole models there, and none of these is worth caching.
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ONNX_HOME"] = os.environ["XDG_CACHE_HOME"] = folder
        main(*sys.argv[1:])
