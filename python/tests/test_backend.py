"""The standard's own runner, on some of its tests. scripts/onnx_backend.py runs them all."""

import re
import unittest

import numpy as np
import onnx.backend.test
import pytest
from helpers import whole
from numpy.testing import assert_array_equal

import hopt.backend

# They have shapes as inputs, scalars, several outputs, control flow, and types of each kind.
CHOSEN = re.compile(
    "test_(einsum_.*|reshape_(negative|zero)_dim|slice_neg_steps|reduce_sum_keepdims_example"
    "|clip_example|top_k|if|loop11|add_uint8|and2d|cast_FLOAT_to_B?FLOAT16|lstm_defaults"
    "|basic_conv_with_padding|single_relu_model)_cpu"
)


@pytest.mark.filterwarnings("ignore")
def test_the_standards_runner_drives_it():
    runner = onnx.backend.test.BackendTest(hopt.backend, __name__)
    tests = [it for it in runner.test_suite if CHOSEN.fullmatch(it._testMethodName)]
    outcome = unittest.TestSuite(tests).run(unittest.TestResult())
    assert outcome.failures + outcome.errors + outcome.skipped == []
    assert outcome.testsRun >= 18


def test_a_node_runs_alone():
    node = onnx.helper.make_node("Split", ["x", "sizes"], ["first", "rest"], axis=1)
    outputs = hopt.backend.run_node(
        node, [whole(2, 5), np.array([1, 4])], opset_version=18
    )
    assert_array_equal(outputs[0], whole(2, 5)[:, :1])
    assert_array_equal(outputs["rest"], whole(2, 5)[:, 1:])


def test_it_has_only_the_cpu():
    assert [hopt.backend.supports_device(it) for it in ["CPU", "CUDA"]] == [True, False]
    with pytest.raises(ValueError, match="not on 'CUDA'"):
        hopt.backend.prepare(onnx.ModelProto(), "CUDA")
