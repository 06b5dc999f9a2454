"""The C interface of a library whose sizes are open."""

import os
import unittest
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import assert_near, peer
from library import Failed, Library, Tensor, fenced, is_unwritten, tensors
from networks import Builder, decoder, transformer


def floats(*shape):
    return Builder().floats(*shape)


class Interface(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        net = Builder()
        x = net.input("x", floats(2, 6), ["rows", "n"])
        w = net.input("w", floats(6, 4), ["depth", "n"])
        bias = net.input("bias", floats(2, 1), ["rows", 1])
        y = net.Softmax(net.Add(net.MatMul(x, w), bias))
        cls.model = net.model(net.Reshape(y, [-1, 2]), net.Shape(w))
        cls.library = Library(cls.model, "--dim=rows=1..9")

    def feed(self, rows=2, depth=6, columns=4, **others):
        shapes = {"x": (rows, depth), "w": (depth, columns), "bias": (rows, 1)}
        return {name: floats(*it) for name, it in {**shapes, **others}.items()}

    def refuses(self, pattern, feed, shapes=((4, 2), (2,)), workspace=None):
        inputs, outputs = self.library.arrays(feed), self.library.results(shapes)
        with self.assertRaisesRegex(Failed, pattern):
            self.library.call(tensors(inputs), tensors(outputs), workspace)
        self.assertTrue(all(map(is_unwritten, outputs)))

    def test_it_describes_itself(self):
        def described(port):
            axes = [(it.name, it.least, it.most) for it in port.axes[: port.rank]]
            return port.name, port.type, port.cell_bytes, axes, port.partner

        axes = [(b"rows", 1, 9), (b"", 1, 1)]
        inputs, outputs = self.library.inputs, self.library.outputs
        self.assertEqual(described(inputs[2]), (b"bias", b"f32", 4, axes, -1))
        self.assertEqual(described(outputs[1])[1:4], (b"i64", 8, [(b"", 2, 2)]))
        self.assertRegex(self.library.said, r"\A.*3 inputs and 2 outputs for any.*\n\Z")

    def test_one_name_may_have_two_sizes(self):
        for sizes in [(2, 6, 4), (9, 1, 38), (1, 0, 2), (3, 5, 0), (4, 70, 1)]:
            feed = self.feed(*sizes)
            assert_near(self.library.run(feed), peer(self.model, feed))

    def test_sizes_that_do_not_fit(self):
        for pattern, feed in [
            (r"x.shape\[0\] \(rows\) must be from 1 to 9", self.feed(rows=10)),
            ("must be from 1 to 9", self.feed(rows=0)),
            (r"must equal .*, for the MatMul", self.feed(w=(5, 4))),
            (r"must equal .*, for the Add", self.feed(bias=(3, 1))),
            (r"'bias' must have the shape \[rows, 1\]", self.feed(bias=(2, 2))),
            ("for the Reshape", self.feed(rows=3, columns=3)),
        ]:
            for workspace in (None, fenced([1 << 16], np.uint8)):
                self.refuses(pattern, feed, workspace=workspace)
            with self.assertRaisesRegex(Failed, pattern):
                self.library.shapes(tensors([*feed.values()]))

    def test_sizes_that_no_array_has(self):
        for depth, columns in [
            (-1, 4),
            (2**31 - 1, 2**31 - 2),
            (2**62, 4),
            (6, -(2**63)),
        ]:
            inputs = tensors([*self.feed().values()])
            inputs[0].shape[1] = inputs[1].shape[0] = depth
            inputs[1].shape[1] = columns
            self.assertRaises(Failed, self.library.shapes, inputs)

    def test_an_output_of_another_shape(self):
        self.refuses("the output 'Reshape.*' must have", self.feed(), [(3, 2), (2,)])

    def test_the_workspace(self):
        feed = self.feed()
        shapes, size = self.library.shapes(tensors([*feed.values()]))
        for given in (0, 8, size - 1):
            self.refuses("workspace", feed, workspace=fenced([given], np.uint8))
        for workspace in (None, fenced([size + 1], np.uint8)):
            outputs = self.library.results(shapes)
            self.library.call(tensors([*feed.values()]), tensors(outputs), workspace)
            np.testing.assert_equal(outputs, [*self.library.run(feed).values()])

    def test_a_query_may_ask_for_nothing(self):
        inputs = tensors([*self.feed().values()])
        self.assertEqual(self.library.code.net_shapes(inputs, None, None), 0)

    def test_every_status_has_a_message(self):
        said = [self.library.code.net_message(it) for it in range(-4, 2)]
        self.assertEqual(len(set(said)), len(said))
        for status in (-(2**31), -5, 999, 2**31 - 1):
            self.assertIn(b"no such status", self.library.code.net_message(status))

    def test_a_library_for_one_thread_keeps_to_it(self):
        self.assertEqual([self.library.code.net_set_threads(n) for n in (8, 0)], [1, 1])


class Threads(unittest.TestCase):
    def test_the_count_is_set_at_run_time(self):
        model, _ = transformer()
        library, random = Library(model, "--threads=3"), np.random.default_rng(0)
        shapes = [(40, 50), (1, 1), (2, 13), (3, 7)]
        feeds = [
            {"ids": random.integers(-50, 50, it), "mask": np.ones(it, np.int64)}
            for it in shapes
        ]
        expected = [peer(model, feed) for feed in feeds]
        usual, before = (
            library.code.omp_get_max_threads(),
            len(os.listdir("/proc/self/task")),
        )
        for asked, given in [(1, 1), (2, 2), (64, 3)]:
            self.assertEqual(library.code.net_set_threads(asked), given)
            assert_near(library.run(feeds[0]), expected[0])
            self.assertEqual(len(os.listdir("/proc/self/task")) - before, given - 1)
            self.assertEqual(library.code.omp_get_max_threads(), usual)
        self.assertEqual(library.code.net_set_threads(0), min(usual, 3))
        with ThreadPoolExecutor(4) as pool:
            for pair in zip(pool.map(library.run, feeds * 3), expected * 3):
                assert_near(*pair)


class Caches(unittest.TestCase):
    CAPACITY = 12

    def call(self, library, x, caches, length, capacities):
        """Each cache is a pair of buffers, for the past and the present."""
        given = [x, *(past for past, _ in caches)]
        inputs = tensors(given)
        for tensor in inputs[1:]:
            tensor.shape[2], tensor.capacity = length, capacities[0]
        shapes, _ = library.shapes(inputs)
        y = fenced(shapes[0], np.float32)
        outputs = (Tensor * len(shapes))((y.ctypes.data, y.shape))
        for at, (_, present) in enumerate(caches, 1):
            outputs[at] = Tensor(present.ctypes.data, shapes[at], capacities[1])
        library.call(inputs, outputs)
        return y

    def generate(self, opset):
        model, feed = decoder(opset)
        library, names = Library(model), [port.name for port in model.graph.output]
        self.assertEqual(
            [(port.growing_axis, port.partner) for port in library.inputs],
            [(-1, -1), (2, 1), (2, 2), (2, 3), (2, 4)],
        )
        pasts, length = [*feed][1:], 0
        buffers = [fenced((2, 2, self.CAPACITY, 8), np.float32) for _ in pasts]
        shared, net = [(it, it) for it in buffers], Builder()
        for count in (5, 1, 1, 4, 1):
            x = net.floats(2, count, 16)
            # Positions that were written again would lose this change.
            for buffer in buffers:
                buffer[:, :, :length] *= 0.5
            feed = {
                "x": x,
                **{n: it[:, :, :length].copy() for n, it in zip(pasts, buffers)},
            }
            expected = peer(model, feed)
            assert_near(library.run(feed), expected)
            apart = [(it, fenced((2, 2, 20, 8), np.float32)) for it in buffers]
            for caches, room in [(apart, 20), (shared, self.CAPACITY)]:
                y = self.call(library, x, caches, length, [self.CAPACITY, room])
                used = [it[:, :, : length + count] for _, it in caches]
                assert_near(dict(zip(names, [y, *used])), expected)
                for _, present in caches:
                    self.assertTrue(
                        is_unwritten(present[:, :, length + count :].copy())
                    )
            length += count

        before = [it.copy() for it in buffers]
        for pattern, length, capacities in [
            ("capacity must be 0, or at least", 12, [12, 12]),
            ("capacity must be 0, or at least", 3, [-1, 12]),
            ("must have one capacity", 3, [12, 11]),
            ("must have one capacity", 3, [0, 0]),
        ]:
            with self.assertRaisesRegex(Failed, pattern):
                self.call(library, x, shared, length, capacities)
        np.testing.assert_equal(buffers, before)

    def test_a_decoder_as_exporters_write_it(self):
        self.generate(17)

    def test_a_decoder_of_attention_nodes(self):
        self.generate(23)


unittest.main()
