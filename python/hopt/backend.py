"""hopt as an ONNX backend, for `onnx.backend.test.BackendTest` and other users of that interface.

It needs the package onnx.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from ._model import InferenceSession

__all__ = [
    "Backend",
    "BackendRep",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):
    """A compiled model."""

    def __init__(self, session: InferenceSession, output_names: Sequence[str]) -> None:
        self.session = session
        self._output_names = output_names

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Runs on a dict of arrays, a list of them in the model's order, or the only one.

        The outputs can be taken by their numbers or their names.
        """
        if not isinstance(inputs, Mapping):
            names = [port.name for port in self.session.get_inputs()]
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(names):
                raise ValueError(f"the inputs are {names}, but {len(arrays)} are given")
            inputs = dict(zip(names, arrays))
        outputs = self.session.run(self._output_names, inputs)
        return base.namedtupledict("Outputs", self._output_names)(*outputs)


class Backend(base.Backend):
    """Compiles models for the CPU. Keyword arguments go to `InferenceSession`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Returns whether that is the CPU."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any
    ) -> BackendRep:
        """Compiles a model."""
        if not cls.supports_device(device):
            raise ValueError(f"hopt.backend runs on the CPU, not on {device!r}")
        # The standard's runner passes the tolerances of a test to the backend too.
        options = {
            name: value
            for name, value in kwargs.items()
            if name not in ("rtol", "atol")
        }
        with warnings.catch_warnings():
            # Single nodes often take a shape as an input, and are run once.
            warnings.filterwarnings("ignore", "no one build serves all calls")
            session = InferenceSession(model, **options)
        return BackendRep(session, [port.name for port in model.graph.output])

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on an array for each of its inputs, at `opset_version` or the latest."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        ports = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(it.dtype), it.shape
            )
            for name, it in arrays.items()
        ]
        results = [
            helper.make_empty_tensor_value_info(name) for name in node.output if name
        ]
        version = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], "node", ports, results),
            opset_imports=[helper.make_opsetid("", version)],
        )
        return cls.prepare(model, device, **kwargs).run(arrays)


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
