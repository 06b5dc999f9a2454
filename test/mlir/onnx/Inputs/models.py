"""Small networks through run, tune and build, against onnxruntime."""

import ctypes
import json
import os
import subprocess
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from harness import Refused, agree, assert_close, hopt, input_flags, peer, run
from networks import Builder, cnn, transformer, wide


class Models(unittest.TestCase):
    def setUp(self):
        folder = self.enterContext(tempfile.TemporaryDirectory())
        os.chdir(folder)
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"

    def saved(self, model, feed, **options):
        onnx.save(model, "net.onnx", **options)
        return ["net.onnx", *input_flags(".", feed)]

    def graphs(self, model, feed):
        hopt("run", *self.saved(model, feed), "--dump-graphs=graphs")
        return {
            path.name.split("-", 1)[1]: path.read_text()
            for path in Path("graphs").iterdir()
        }

    def test_every_choice_of_passes_agrees(self):
        for network in (cnn(1), cnn(3), transformer(11), transformer(17)):
            agree(*network, "--verify")
        for flag in ("--threads=2", "--without=fuse", "--without=layout,batch-norm"):
            agree(*cnn(), flag)
            agree(*transformer(), flag)

    def test_passes_on_a_cnn(self):
        graphs = self.graphs(*cnn())
        self.assertEqual(len(graphs), 24)
        self.assertEqual(graphs["fold.txt"].count("= BatchNormalization("), 5)
        self.assertEqual(graphs["batch-norm.txt"].count("= BatchNormalization("), 0)
        self.assertRegex(
            graphs["layout.txt"], r"f32\[2, \d, 12, 10, (4|8|16)\] = MaxPool"
        )
        self.assertEqual(graphs["fuse.txt"].count("= Conv+Add+Add+Relu("), 2)
        lines = [
            line for line in graphs["memory.txt"].splitlines() if "Conv+Add+Add" in line
        ]
        self.assertEqual(
            len({line.split("kernel ")[1].split(";")[0] for line in lines}), 1
        )
        places = [
            line.split(" at ")[1].split()[0]
            for line in graphs["memory.txt"].splitlines()
            if " at " in line
        ]
        self.assertLess(len(set(places)), len(places))
        self.assertRegex(graphs["fuse.dot"], r"(?s)^digraph.*node0 -> node1")

    def test_shapes_are_folded_and_dead_and_equal_nodes_go(self):
        self.assertNotRegex(self.graphs(*transformer())["fold.txt"], "= (Range|Concat)")
        net = Builder()
        x = net.input("x", net.floats(4))
        net.Sin(x)
        pruned = self.graphs(net.model(net.Add(net.Exp(x), net.Exp(x))), net.feed)[
            "prune.txt"
        ]
        self.assertEqual((pruned.count("= Exp"), pruned.count("= Sin")), (1, 0))

    def test_winograd_with_whole_and_ragged_tiles(self):
        for shape, pads in [
            ((1, 32, 16, 16), [1] * 4),
            ((2, 48, 13, 10), [0, 2, 1, 0]),
            ((1, 32, 7, 7), [1] * 4),
            ((12, 32, 6, 6), [0] * 4),
        ]:
            net = Builder()
            x = net.conv(net.input("x", net.floats(*shape)), shape[1], 32, 1)
            y = net.Relu(net.conv(x, 32, 64, 3, bias=True, pads=pads))
            model = net.model(net.Add(y, net.conv(net.Neg(y), 64, 64, 3)))
            self.assertEqual(
                self.graphs(model, net.feed)["fuse.txt"].count("= WinogradConv("), 2
            )
            agree(model, net.feed, f"--threads={shape[0] % 2 + 1}")

    def test_the_cache_is_used_and_its_damage_is_harmless(self):
        def stamps():
            """A file that is written anew has another inode. Using one only touches it."""
            return {
                path: path.stat().st_ino
                for path in Path("cache").rglob("kernels/*.entry")
            }

        agree(*cnn())
        first = stamps()
        agree(*cnn())
        self.assertTrue(first and first == stamps())
        for path in first:
            path.write_bytes(path.read_bytes()[:-100])
        agree(*cnn())

    def test_times(self):
        done = hopt("run", *self.saved(*cnn()), "--reps=3", "--json", "--profile")
        times = json.loads(done.stdout)
        self.assertTrue(times["median_ms"] > 0 and times["compile_ms"] > 0)
        self.assertRegex(done.stderr, r"(?s)GFLOPS.*Conv\+Add\+Relu")

    def test_a_tuned_model_agrees(self):
        model, feed = cnn(1)
        onnx.save(model, "net.onnx")
        hopt(
            "tune",
            "net.onnx",
            "--shape=image=1x3x23x19",
            "--trials=30",
            "--log=net.jsonl",
        )
        records = [
            json.loads(line) for line in Path("net.jsonl").read_text().splitlines()
        ]
        self.assertFalse(
            [each for each in records if each["status"] in ("wrong", "crashed")]
        )
        searched = [
            each for each in records if each["status"] == "ok" and "config" in each
        ]
        winner = {**searched[-1], "speedup": 9.0, "rounds": 31, "is_final": True}
        Path("net.jsonl").write_text(json.dumps(winner) + "\n")
        flags = ["--log=net.jsonl", "--print-schedule"]
        self.assertIn(
            winner["schedule"], hopt("run", *self.saved(model, feed), *flags).stderr
        )
        agree(model, feed, "--log=net.jsonl")

    def test_a_library_is_reentrant_and_reports_a_bad_index(self):
        model, feed = transformer()
        onnx.save(model, "net.onnx")
        hopt("build", "net.onnx", "--shape=ids=2x13", "-o", "libnet.so")
        subprocess.run(
            ["cc", "-Wall", "-Werror", "-fsyntax-only", "libnet.h"], check=True
        )
        function, name = (
            ctypes.CDLL(os.path.abspath("libnet.so")).net,
            model.graph.output[0].name,
        )

        def call(ids):
            arrays = [ids, feed["mask"], np.zeros((2, 13, 48), np.float32)]
            return function(
                *(ctypes.c_void_p(each.ctypes.data) for each in arrays)
            ), arrays[2]

        cases = [np.roll(feed["ids"], shift) for shift in range(8)]
        expected = [peer(model, {**feed, "ids": ids}) for ids in cases]
        with ThreadPoolExecutor(8) as pool:
            for (status, found), wanted in zip(
                pool.map(call, cases * 20), expected * 20
            ):
                self.assertEqual(status, 0)
                assert_close({name: found}, wanted)
        self.assertEqual(call(feed["ids"] + 2**40)[0], 1)

    def test_every_format_links(self):
        model, feed = cnn(1)
        onnx.save(model, "net.onnx")
        for output in ("net.o", "libnet.a"):
            hopt("build", "net.onnx", "--shape=image=1x3x23x19", "-o", output)
            library = os.path.abspath(f"{output}.so")
            subprocess.run(
                ["cc", "-shared", "-Wl,-u,net", output, "-o", library], check=True
            )
            expected = peer(model, feed)
            found = {name: np.zeros_like(array) for name, array in expected.items()}
            arrays = [feed["image"], *found.values()]
            ctypes.CDLL(library).net(
                *(ctypes.c_void_p(each.ctypes.data) for each in arrays)
            )
            assert_close(found, expected)

    def test_external_data_and_other_orders_of_npy(self):
        model, feed = cnn()
        expected = peer(model, feed)
        self.saved(model, feed, save_as_external_data=True, size_threshold=0)
        (weights,) = (
            path for path in Path().iterdir() if path.suffix not in (".onnx", ".npy")
        )
        with self.assertRaisesRegex(Refused, "named for two files"):
            hopt("run", "net.onnx", "--shape=image=1x3x23x19", "-o", weights)
        for image in (np.asfortranarray(feed["image"]), feed["image"].astype(">f4")):
            assert_close(run("net.onnx", {"image": image}), expected)

    def test_an_initializer_is_the_default_of_its_input(self):
        net = Builder(opset=8)
        x, weights = net.input("x", net.floats(3)), net.floats(3)
        y = net.Add(x, weights)
        net.input("w0", net.floats(3))
        np.testing.assert_equal(run(net.model(y), {"x": weights})[y], weights + weights)
        np.testing.assert_equal(run(net.model(y), net.feed)[y], sum(net.feed.values()))

    def test_corners_of_operators(self):
        net = Builder()
        x = net.input("x", np.float32([-np.inf, 4, np.inf]))
        net.Det(x)
        low, root = net.Clip(x, "", 3.0), net.Pow(x, 0.5)
        count = net.Range(2**60, 2**60 + 5, 1)
        found = run(net.model(low, root, count), net.feed)
        np.testing.assert_equal(found[low], [np.finfo(np.float32).min, 3, 3])
        np.testing.assert_equal(found[root], [np.inf, 2, np.inf])
        np.testing.assert_equal(found[count], 2**60 + np.arange(5))

    def test_nodes_with_a_thousand_operands(self):
        agree(*wide(1000))
        agree(*wide(70), "--threads=2", "--verify")

    def test_a_library_puts_pieces_in_its_outputs(self):
        model, feed = wide(70)
        hopt("build", *self.saved(model, feed), "-o", "libwide.so")
        expected = peer(model, feed)
        found = {name: np.zeros_like(array) for name, array in expected.items()}
        arrays = [feed["x"], *found.values()]
        ctypes.CDLL(os.path.abspath("libwide.so")).net(
            *(ctypes.c_void_p(each.ctypes.data) for each in arrays)
        )
        assert_close(found, expected)

    def test_a_chain_of_remainders(self):
        net = Builder()
        x = net.input("x", net.floats(8))
        for _ in range(30):
            x = net.Slice(net.Tile(x, [2]), [3], [len(net.nodes) // 2 + 11])
        agree(net.model(x), net.feed)

    def test_softmax_goes_by_the_opset(self):
        for opset in (11, 13):
            net = Builder(opset)
            agree(
                net.model(net.Softmax(net.input("x", net.floats(2, 3, 4)), axis=1)),
                net.feed,
            )


unittest.main()
