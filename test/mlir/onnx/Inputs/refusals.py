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
            net.Einsum(net.Acos(self.x)), net.Acos(self.x), net.Mod(self.x, self.x)
        )
        self.refuses(
            r"(?s)Acos: .*'Acos0.0', 'Acos2.0'.*Einsum: .*Mod: .*integers", net.model(y)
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
        self.refuses("'x' has no value", model, {})
        model, feed = transformer()
        self.refuses(
            r"\[batch=2, length=13\]", model, {**feed, "mask": feed["mask"][:1]}
        )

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
        with self.assertRaisesRegex(Refused, "--shape image="):
            hopt("build", "net.onnx", "-o", "libnet.so")
        self.assertEqual(Path("libnet.so").read_text(), "old")


unittest.main()
