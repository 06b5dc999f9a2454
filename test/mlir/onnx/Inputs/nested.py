"""Functions of a model, and the branches and loops that are not plain ones."""

import unittest

import numpy as np
from harness import Refused, assert_near, peer, run
from library import Failed, Library
from onnx import parser


def model(graph, functions=""):
    imports = 'opset_import: ["": 18, "own": 1]'
    functions = functions.replace("def ", f'<domain: "own", {imports}> ')
    return parser.parse_model(f"<ir_version: 9, {imports}> net {graph} {functions}")


def ramp(*shape):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)


def rows(*lengths, **others):
    return [{"x": ramp(length, 3), **others} for length in lengths]


class Nested(unittest.TestCase):
    def agrees(self, net, feeds):
        """From one library, and at fixed sizes."""
        library = Library(net)
        for feed in feeds:
            assert_near(library.run(feed), peer(net, feed))
        assert_near(run(net, feeds[0], "--verify"), peer(net, feeds[0]))
        return library

    def test_functions_with_attributes_defaults_and_missing_inputs(self):
        net = model(
            """(float[n, 3] x) => (float[] a, float[] b, float[] c) {
              top = Constant<value_float = 0.2>()
              a, b = own.Twice<slope = 0.3>(x, top)
              c = own.Leaky(x)
            }""",
            """def Leaky<slope: float = 0.7>(x, top) => (y) {
              a = LeakyRelu<alpha: float = @slope>(x)
              y = Clip(a, , top)
            }
            def Twice<slope>(y, top) => (a, x) {
              x = own.Leaky<slope: float = @slope>(y, top)
              a = own.Leaky(x)
            }""",
        )
        self.agrees(net, rows(4, 1, 0))

    def test_a_function_in_a_branch_in_a_function(self):
        net = model(
            "(float[n, 3] x, bool c) => (float[] y) { y = own.Either<axis = 0>(c, x) }",
            """def Either<axis>(c, x) => (y) {
              y = If(c) <
                then_branch = a() => (float[] r) { r = Softmax<axis: int = @axis>(x) },
                else_branch = b() => (float[] r) { r = own.Square(x) }>
            }
            def Square(x) => (y) { y = Mul(x, x) }""",
        )
        self.agrees(net, rows(4, c=np.array(True)) + rows(2, c=np.array(False)))

    def test_a_function_that_calls_itself(self):
        net = model(
            "(float[3] x) => (float[] y) { y = own.Again(x) }",
            "def Again(x) => (y) { y = own.Again(x) }",
        )
        self.assertRaisesRegex(Refused, "nested past the limit", Library, net)

    def test_an_index_is_checked_only_where_it_is_used(self):
        net = model("""(float[n, 3] x, int64 i, int64 count) => (float[] y) {
          one = Constant<value_int = 1>()
          first = Constant<value_floats = [1.0, 2.0, 3.0]>()
          y = Loop(count, , first) <body = step(int64 k, bool c, float[3] s) => (bool c2, float[] s2) {
            c2 = Identity(c)
            is_late = Greater(k, one)
            s2 = If(is_late) <
              then_branch = a() => (float[] r) { row = Gather(x, i) r = Add(s, row) },
              else_branch = b() => (float[] r) { r = Neg(s) }>
          }>
        }""")

        def feed(length, index, count):
            return rows(length, i=np.array(index), count=np.array(count))

        library = self.agrees(net, feed(4, -4, 5) + feed(4, 9, 2) + feed(0, 0, 0))
        with self.assertRaisesRegex(Failed, "an index of Gather is out of range"):
            library.run(*feed(4, 4, 3))

    def test_what_a_side_needs_of_sizes_is_not_assumed_outside(self):
        net = model("""(float[n, 3] x, float[m, 3] z, bool c) => (float[] y, float[] w) {
          y = If(c) <
            then_branch = a() => (float[] r) { r = Concat<axis = 1>(x, z) },
            else_branch = b() => (float[] r) { r = Concat<axis = 1>(x, x) }>
          w = Neg(z)
        }""")
        library = self.agrees(net, rows(4, 4, z=ramp(4, 3), c=np.array(True)))
        with self.assertRaisesRegex(Failed, "for the Concat"):
            library.run(*rows(4, z=ramp(2, 3), c=np.array(False)))

    def test_sides_of_two_shapes_require_the_typical_one(self):
        net = model("""(float[n, 3] x) => (float[] y) {
          one = Constant<value_ints = [1]>()
          n = Shape<end = 1>(x)
          is_one = Equal(n, one)
          y = If(is_one) <
            then_branch = a() => (float[] r) { zero = Sub(one, one) r = Squeeze(x, zero) },
            else_branch = b() => (float[] r) { r = Identity(x) }>
        }""")
        with self.assertRaisesRegex(Failed, "for the If"):
            self.agrees(net, rows(1)).run(*rows(5))
        library = Library(net, "--typical=n=4")
        for feed in rows(0, 2, 7):
            assert_near(library.run(feed), peer(net, feed))
        self.assertRaisesRegex(Failed, "for the If", library.run, *rows(1))

    def test_a_side_for_rare_sizes_does_not_rule_out_the_typical(self):
        net = model("""(float[n] x) => (float[] y) {
          far = Constant<value_int = 600>()
          n = Size(x)
          is_long = Greater(n, far)
          y = If(is_long) <
            then_branch = a() => (float[] r) { r = Gather(x, far) },
            else_branch = b() => (float[] r) { r = ReduceSum<keepdims = 0>(x) }>
        }""")
        self.agrees(net, [{"x": ramp(length)} for length in (5, 0, 600)])

    def test_sides_that_only_an_empty_past_would_make_equal(self):
        net = model("""(float[n, 3] x, float[past, 3] old, bool c) => (float[] y) {
          y = If(c) <
            then_branch = a() => (float[] r) { r = Concat<axis = 0>(old, x) },
            else_branch = b() => (float[] r) { r = Neg(x) }>
        }""")
        self.assertRaisesRegex(Refused, "'c' decides a shape", Library, net)

    GROWING = """(float[n, 3] x, int64 given) => (float[] y) {
      three = Constant<value_int = 3>()
      y = Loop(COUNT, , x) <body = step(int64 k, bool c, float[?, 3] s) => (bool c2, float[] s2) {
        c2 = Identity(c)
        s2 = Concat<axis = 0>(s, x)
      }>
    }"""

    def test_a_value_that_grows_has_its_loop_written_out(self):
        net = model(self.GROWING.replace("COUNT", "three"))
        self.agrees(net, rows(2, 0, 5, given=np.array(0)))
        with self.assertRaisesRegex(Refused, "changes from.*'given' decides a shape"):
            Library(model(self.GROWING.replace("COUNT", "given")))

    def test_a_count_alone_ignores_the_condition_of_the_body(self):
        net = model("""(float[n, 3] x, int64 count) => (float[] y) {
          y = Loop(count, , x) <body = step(int64 k, bool c, float[?, 3] s) => (bool c2, float[] s2) {
            c2 = Constant<value = bool {0}>()
            s2 = Add(s, x)
          }>
        }""")
        (feed,) = rows(2, count=np.array(3))
        assert_near(run(net, feed, "--verify"), {"y": 4 * feed["x"]})

    def test_a_stack_whose_length_the_cells_decide(self):
        net = model("""(float x) => (float[] last, float[] all) {
          nine = Constant<value_int = 9>()
          go = Constant<value = bool {1}>()
          last, all = Loop(nine, go, x) <body = step(int64 k, bool c, float s) => (bool c2, float s2, float o) {
            s2 = Mul(s, s)
            c2 = Less(s, s2)
            o = Identity(s2)
          }>
        }""")
        self.assertRaisesRegex(Refused, "may end early", Library, net)
        feed = {"x": np.array(0.5, np.float32)}
        assert_near(run(net, feed, "--verify"), peer(net, feed))


unittest.main()
