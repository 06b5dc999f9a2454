"""Bad models and bad inputs: each ends with one message and exit status 1."""

import os
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
from harness import Refused, hopt, run
from networks import Builder, cnn, transformer


class Refusals(unittest.TestCase):
    def setUp(self):
        os.chdir(self.enterContext(tempfile.TemporaryDirectory()))
        self.net = Builder()
        self.x = self.net.input("x", self.net.floats(2, 3))

    def refuses(self, pattern, model, feed=None):
        with self.assertRaisesRegex(Refused, pattern):
            run(model, self.net.feed if feed is None else feed)

    def test_all_that_is_unsupported_is_listed(self):
        net = self.net
        y = net.Sum(
            net.Unique(net.Det(self.x)), net.Det(self.x), net.Squeeze(self.x, [0])
        )
        self.refuses(
            r"(?s)Det: .*'Det0.0', 'Det2.0'.*Squeeze: .*size 1.*Unique: ", net.model(y)
        )

    def test_a_cycle(self):
        self.net.Add(self.x, "Relu1.0")
        self.refuses("cycle", self.net.model(self.net.Relu("Add0.0")))

    def test_wrong_inputs(self):
        model, x = self.net.model(self.net.Relu(self.x)), self.net.feed["x"]
        self.refuses("no input 'y'; the inputs are x", model, {"y": x})
        self.refuses("'x' must be f32, but is f64", model, {"x": x.astype(float)})
        self.refuses(
            r"must have the shape \[2, 3\], but has \[3, 2\]", model, {"x": x.T}
        )
        onnx.save(model, "net.onnx")
        self.assertIn("no --input for 'x' [2, 3]", hopt("run", "net.onnx").stderr)
        model, feed = transformer()
        self.refuses(r"\[batch, length\]", model, {**feed, "mask": feed["mask"][0]})

    def test_what_an_operator_does_not_have(self):
        image, weights = np.ones((2, 1, 1, 3, 3), np.float32)
        for opset, build, pattern in [
            (
                13,
                lambda net, x: net.Gemm(x, x, alpha=1),
                "'alpha' must be FLOAT, not INT",
            ),
            (
                13,
                lambda net, x: net.Softmax(x, axis=1.0),
                "'axis' must be INT, not FLOAT",
            ),
            (
                18,
                lambda net, x: net.ReduceMean(x, axes=[1]),
                "no attribute 'axes' at opset 18; 'axes' is an attribute before opset 18",
            ),
            (
                13,
                lambda net, x: net.ReduceMean(x, [1]),
                "no input 1 at opset 13; 'axes' is an input from opset 18 on",
            ),
            (
                18,
                lambda net, x: net.Split(x, num_outputs=2),
                "num_outputs is 2, but it has 1",
            ),
            (
                18,
                lambda net, x: net.Split(x, [2], num_outputs=1),
                "both split and num_outputs",
            ),
            (
                13,
                lambda net, x: net.Constant(value_int=1, value_float=2.0),
                "more than one value",
            ),
            (
                13,
                lambda net, x: net.Conv(image, weights, pads=[1] * 4, auto_pad="VALID"),
                "its pads are not",
            ),
        ]:
            net = Builder(opset)
            y = build(net, net.input("x", net.floats(2, 2)))
            self.refuses(pattern, net.model(y), net.feed)

    def test_a_malformed_attribute(self):
        model = self.net.model(self.net.Softmax(self.x, axis=0, **{"__note": "kept"}))
        run(model, self.net.feed)
        attributes = model.graph.node[0].attribute
        attributes[1].f = 1.0
        self.refuses("'axis' must be INT, not FLOAT", model)
        attributes[1].ClearField("type")
        self.refuses("'axis' must be INT, not UNDEFINED", model)
        attributes[0].CopyFrom(onnx.helper.make_attribute("axis", 1))
        self.refuses("'axis' is given twice", model)

    def test_an_index_out_of_range(self):
        model, feed = transformer()
        for index in (50, -51, 2**62):
            feed["ids"][1, 12] = index
            self.refuses("must be from -50 to 49", model, feed)
        self.refuses(
            "must be from -2 to 1", self.net.model(self.net.Gather(self.x, [0, 2]))
        )

    def test_a_tensor_past_the_limit(self):
        self.refuses(
            "past the limit", self.net.model(self.net.Expand(self.x, [2**40, 2, 3]))
        )

    def test_external_data_outside_the_folder(self):
        Path("model").mkdir()
        Path("outside").write_bytes(bytes(12))
        Path("model/link").symlink_to("../outside")
        model = self.net.model(self.net.Add(self.x, np.zeros(3, np.float32)))
        weights = model.graph.initializer[0]
        weights.ClearField("raw_data")
        weights.data_location, entry = (
            weights.EXTERNAL,
            weights.external_data.add(key="location"),
        )
        for entry.value in ("../outside", os.path.abspath("outside"), "link"):
            Path("model/net.onnx").write_bytes(model.SerializeToString())
            self.refuses("outside the model's folder", "model/net.onnx")

    def test_damage_never_crashes(self):
        model, feed = cnn(1)
        whole = model.SerializeToString()
        for length in (0, 7, len(whole) // 2):
            Path("net.onnx").write_bytes(whole[:length])
            self.refuses("damaged", "net.onnx", feed)
        nodes = sum(node.ByteSize() for node in model.graph.node)
        for _ in range(int(os.environ.get("HOPT_MUTATIONS", "150"))):
            damaged = bytearray(whole)
            damaged[self.net.random.integers(nodes)] = self.net.random.integers(256)
            Path("net.onnx").write_bytes(damaged)
            try:
                hopt("tune", "net.onnx", "--shape=image=1x3x23x19", "--print-sketches")
            except Refused:
                pass

    def test_a_failure_leaves_the_output(self):
        onnx.save(cnn()[0], "net.onnx")
        Path("libnet.so").write_text("old")
        with self.assertRaisesRegex(Refused, "no dimension 'side'"):
            hopt("build", "net.onnx", "--dim=side=9", "-o", "libnet.so")
        self.assertEqual(Path("libnet.so").read_text(), "old")


unittest.main()
