"""Files that exporters and caches really write, which onnxruntime reads."""

import os
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
from harness import Refused, agree, assert_close, hopt, input_flags, peer, run
from networks import Builder
from onnx import helper, numpy_helper


class Files(unittest.TestCase):
    def setUp(self):
        os.chdir(self.enterContext(tempfile.TemporaryDirectory()))
        self.net = Builder()

    def test_the_highest_of_two_imports_binds(self):
        net = Builder(13)
        model = net.model(net.Softmax(net.input("x", net.floats(2, 3, 4)), axis=1))
        expected = peer(model, net.feed)
        for imports in (
            [("", 11), ("", 13)],
            [("", 13), ("", 11)],
            [("", 11), ("ai.onnx", 13), ("ai.onnx.ml", 20)],
        ):
            del model.opset_import[:]
            model.opset_import.extend(helper.make_opsetid(*each) for each in imports)
            assert_close(run(model, net.feed, "--verify"), expected)

    def test_one_name_for_dimensions_that_differ(self):
        net = self.net
        x = net.input("x", net.floats(1, 3, 6, 9), ["None", 3, "None", "None"])
        a, b = (net.input(f"v{size}", net.floats(size), ["n"]) for size in (2, 5))
        agree(net.model(net.Relu(x), net.Concat(a, b, axis=0)), net.feed)

    def test_a_name_fills_in_a_shape_only_if_it_has_one_size(self):
        net = self.net
        inputs = [net.input(name, net.floats(2), ["n"]) for name in "abc"]
        onnx.save(net.model(net.Concat(*inputs, axis=0)), "net.onnx")
        command = ["build", "net.onnx", "-o", "net.so", "--shape=a=2"]
        self.assertIn("of fixed shapes", hopt(*command, "--shape=b=2").stderr)
        self.assertIn("for any n,", hopt(*command, "--shape=b=5").stderr)

    def test_two_shapes_for_one_input(self):
        x = self.net.input("x", self.net.floats(2, 8), [2, "n"])
        onnx.save(self.net.model(self.net.Relu(x)), "net.onnx")
        hopt("run", "net.onnx", "--shape=x=2x8", "--shape=x=2x8")
        for command in (["run"], ["build", "-onet.ll"], ["tune", "--print-sketches"]):
            with self.assertRaisesRegex(Refused, r"two shapes, \[2, 8\] and \[2, 16\]"):
                hopt(*command, "net.onnx", "--shape=x=2x8", "--shape=x=2x16")

    def test_batch_normalization_of_a_vector(self):
        net = self.net
        y = net.batch_norm(net.input("x", net.floats(7)), 1)
        agree(net.model(y), net.feed, "--verify")

    def test_unused_initializers_may_be_of_any_type(self):
        net = self.net
        y = net.Relu(net.input("x", net.floats(3)))
        labels = net.Identity(np.array(["cat", "dog"]))
        values = numpy_helper.from_array(net.floats(1), "sparse")
        sparse = helper.make_sparse_tensor(
            values, numpy_helper.from_array(np.array([0])), [3]
        )
        for outputs, complaint in [
            ([y], None),
            ([y, labels], "strings are not supported"),
            ([y, "sparse"], "'sparse' is sparse"),
        ]:
            model = net.model(*outputs)
            model.graph.sparse_initializer.append(sparse)
            if complaint:
                self.assertRaisesRegex(Refused, complaint, run, model, net.feed)
            else:
                agree(model, net.feed, "--verify")

    def test_cells_are_printed_exactly(self):
        for array, text in [
            (np.uint8([200]), "u8[1] = 200"),
            (np.int8([-56]), "i8[1] = -56"),
            (np.uint16([65535]), "u16[1] = 65535"),
            (np.uint32([2**32 - 1]), f"u32[1] = {2**32 - 1}"),
            (np.uint64([2**64 - 1]), f"u64[1] = {2**64 - 1}"),
            (np.int64([2**60 + 1]), f"i64[1] = {2**60 + 1}"),
            (np.float64([1 + 2**-40]), f"f64[1] = {1 + 2**-40}"),
            (np.float32([0.1] * 9), f"f32[9] = {'0.1, ' * 6}..."),
        ]:
            net = Builder()
            onnx.save(net.model(net.Identity(net.input("x", array))), "net.onnx")
            done = hopt("run", "net.onnx", *input_flags(".", net.feed))
            self.assertEqual(done.stdout, f"Identity0.0: {text}\n")

    def cached(self, model_links, data_links):
        """Runs a model whose two files are each at the end of a chain of links."""
        os.chdir(tempfile.mkdtemp(dir=os.getcwd()))
        net = Builder()
        model = net.model(net.Add(net.input("x", net.floats(4)), net.floats(4)))
        expected = peer(model, net.feed)
        options = {"location": "model.onnx_data", "size_threshold": 0}
        onnx.save(model, "model.onnx", save_as_external_data=True, **options)
        folder = "hub/models--a--b/snapshots/0123/onnx"
        for name, links in [
            ("model.onnx", model_links),
            ("model.onnx_data", data_links),
        ]:
            chain = [Path(each) for each in (f"{folder}/{name}", *links)]
            for path in chain:
                path.parent.mkdir(parents=True, exist_ok=True)
            Path(name).rename(chain[-1])
            for link, target in zip(chain, chain[1:]):
                link.symlink_to(os.path.relpath(target, link.parent))
        assert_close(run(f"{folder}/model.onnx", net.feed, "--verify"), expected)

    def test_the_cache_of_hugging_face(self):
        own = "hub/models--a--b/blobs"
        for model in ([f"{own}/m"], [f"{own}/m", "hub/blobs/0a/m"], ["hub/blobs/0a/m"]):
            for data in (
                [f"{own}/d"],
                [f"{own}/d", "hub/blobs/f3/d"],
                ["hub/blobs/f3/d"],
            ):
                self.cached(model, data)

    def test_a_link_out_of_that_cache(self):
        for model, data in [
            (["hub/blobs/0a/m"], ["hub/token"]),
            (["hub/blobs/0a/m"], ["hub/blobs/f3/d", "elsewhere/d"]),
            (["hub/blobs/0a/m"], ["elsewhere/blobs/f3/d"]),
            ([], ["hub/blobs/f3/d"]),
        ]:
            with self.assertRaisesRegex(Refused, "outside the model's folder"):
                self.cached(model, data)


unittest.main()
