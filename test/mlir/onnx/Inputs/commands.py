"""What `hopt info`, `run` and `build` say and take for a model whose sizes are open."""

import os
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
from harness import Refused, assert_close, hopt, peer
from library import Library
from networks import Builder


class Commands(unittest.TestCase):
    def setUp(self):
        os.chdir(self.enterContext(tempfile.TemporaryDirectory()))
        self.net = net = Builder()
        x = net.input("x", net.floats(2, 5, 3), ["batch", "length", 3])
        z = net.input("z", net.floats(2, 4, 3), ["batch", None, 3])
        self.y = net.Relu(net.Concat(x, z, axis=1))
        self.model = net.model(self.y)
        onnx.save(self.model, "net.onnx")

    def outputs(self, *arguments):
        hopt("run", *arguments, "-o", "out.npz")
        with np.load("out.npz") as outputs:
            return dict(outputs)

    def test_info(self):
        rows = [
            row.split(None, 1) for row in hopt("info", "net.onnx").stdout.splitlines()
        ]
        self.assertEqual(
            rows,
            [
                ["model", "opset 17, 2 nodes"],
                ["input", "x: f32[batch, length, 3]"],
                ["input", "z: f32[batch, ?, 3]"],
                ["output", "Relu1.0: f32[batch, length + z.shape[1], 3]"],
                ["dimension", "batch: on 2 axes"],
                ["dimension", "length: on 1 axis"],
                ["dimension", "z:1: on 1 axis"],
                ["unsupported", "nothing"],
            ],
        )

    def test_info_counts_what_is_unsupported(self):
        net = self.net
        sides = {
            f"{side}_branch": net.graph(lambda: [net.NonZero(self.y)])
            for side in ("then", "else")
        }
        net.Unique(self.y)
        onnx.save(net.model(net.If(np.True_, **sides), net.Det(self.y)), "net.onnx")
        self.assertRegex(
            hopt("info", "net.onnx").stdout,
            r"unsupported Det: 1 node\nunsupported NonZero: 2 nodes\n\Z",
        )

    def test_several_inputs_in_one_file(self):
        feed, expected = self.net.feed, peer(self.model, self.net.feed)
        for save in (np.savez, np.savez_compressed):
            save("feeds.npz", **feed)
            assert_close(self.outputs("net.onnx", "--input", "feeds.npz"), expected)
        np.save("z.npy", feed["z"])
        with self.assertRaisesRegex(Refused, "'z' is given twice"):
            hopt("run", "net.onnx", "--input=feeds.npz", "--input=z=z.npy")
        np.savez("x.npz", x=feed["x"])
        found = self.outputs("net.onnx", "--input=x.npz", "--input=z=z.npy")
        assert_close(found, expected)

    def test_damaged_inputs_never_crash(self):
        for save in (np.savez, np.savez_compressed):
            save("feeds.npz", **self.net.feed)
            whole = Path("feeds.npz").read_bytes()
            for place in range(0, len(whole), 31):
                damaged = whole[:place] + b"\xff" + whole[place + 1 :] * (place % 3 > 0)
                Path("bad.npz").write_bytes(damaged)
                try:
                    hopt("run", "net.onnx", "--input=bad.npz")
                except Refused:
                    pass

    def test_shapes_that_are_implied(self):
        for flags, shape in [
            (["--shape=x=3x2x3", "--dim=z:1=4"], (3, 6, 3)),
            (["--dim=length=1..7", "--typical=z:1=2"], (1, 9, 3)),
            (["--shape=x=3x2x3", "--dim=batch=1..4", "--dim=z:1=0"], (3, 2, 3)),
        ]:
            self.assertEqual(self.outputs("net.onnx", *flags)[self.y].shape, shape)

    def test_a_model_is_known_by_its_content(self):
        os.rename("net.onnx", "blob")
        self.assertIn("Relu1.0: f32[1, 256, 3]", hopt("run", "blob").stdout)
        self.assertIn("opset 17", hopt("info", "blob").stdout)

    def test_wrong_dimensions(self):
        for flags, pattern in [
            ("--dim=size=1", "no dimension 'size'; .* 'batch', 'length', 'z:1'"),
            ("--dim=x:2=4", r"x.shape\[2\] must be 4, but is 3"),
            ("--dim=batch=1 --dim=batch=2", "'batch' is given twice"),
            ("--dim=length=1..4 --shape=x=1x5x3", "from 1 to 4, but is 5"),
            ("--dim=length=1..4 --typical=length=9", "cannot typically be 9"),
            ("--dim=x:0=1..2 --dim=z:0=3..4", "differ beside axis 1"),
        ]:
            with self.assertRaisesRegex(Refused, pattern):
                hopt("build", "net.onnx", *flags.split(), "-o", "net.ll")
        for size in ("5..2", "-1", "many", "", f"{2**31}"):
            with self.assertRaisesRegex(Refused, "a size or a range"):
                hopt("build", "net.onnx", f"--dim=batch={size}", "-o", "net.ll")

    def test_only_fixed_sizes_give_the_functions_of_pointers(self):
        flags = ["--dim=batch=1", "--dim=length=2"]
        self.assertFalse(hasattr(Library(self.model, *flags).code, "net"))
        library = Library(self.model, *flags, "--dim=z:1=3")
        self.assertTrue(library.code.net and library.code.net_in_workspace)
        feed = {"x": self.net.floats(1, 2, 3), "z": self.net.floats(1, 3, 3)}
        assert_close(library.run(feed), peer(self.model, feed))


unittest.main()
