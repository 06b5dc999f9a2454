"""Writes linalg on tensors in the form that torch-mlir gives to PyTorch's layers."""

import numpy as np

CELLS = {"f32": np.float32, "f16": np.float16, "i8": np.int8}


def to_bits(values, element):
    """NumPy has no bf16, so such cells are held as their bits."""
    if element != "bf16":
        return np.asarray(values, CELLS[element])
    bits = np.asarray(values, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.uint16)


def to_values(bits, element):
    if element == "bf16":
        bits = (bits.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return bits.astype(np.float64)


def rounded(values, element):
    return to_values(to_bits(values, element), element)


class Tensor:
    """A value of the module, with the cells that it should have. Axis 0 may be dynamic."""

    def __init__(self, name, cells, element, is_dynamic=False):
        self.name, self.element, self.is_dynamic = name, element, is_dynamic
        self.cells = rounded(cells, element)
        sizes = [str(size) for size in cells.shape]
        sizes[:is_dynamic] = ["?"] * is_dynamic
        self.type = f"tensor<{'x'.join([*sizes, element])}>"


def operands(*tensors):
    names, types = zip(*[(it.name, it.type) for it in tensors])
    return f"{', '.join(names)} : {', '.join(types)}"


class Function:
    def __init__(self, x, element, is_dynamic=False, has_resources=False):
        self.x = Tensor("%x", x, element, is_dynamic)
        self.resources = [] if has_resources else None
        self.lines = [
            "%c0 = arith.constant 0 : index",
            f"%rows = tensor.dim %x, %c0 : {self.x.type}",
            f"%zero = arith.constant 0.0 : {element}",
        ]

    def add(self, text, cells, element, is_dynamic=False):
        """`text` has TYPE for the type of the result."""
        result = Tensor(f"%{len(self.lines)}", cells, element, is_dynamic)
        self.lines.append(f"{result.name} = {text.replace('TYPE', result.type)}")
        return result

    def constant(self, cells, element):
        digits = to_bits(cells, element).tobytes().hex().upper()
        value = f'dense<"0x{digits}">'
        if self.resources is not None:
            value = f"dense_resource<blob{len(self.resources)}>"
            self.resources.append(f'blob{len(self.resources)}: "0x04000000{digits}"')
        return self.add(f"arith.constant {value} : TYPE", cells, element)

    def into_empty(self, text, cells, element, is_dynamic=False):
        """`text` has OUTS for a new tensor."""
        sizes = "%rows" * is_dynamic
        empty = self.add(f"tensor.empty({sizes}) : TYPE", cells, element, is_dynamic)
        text = text.replace("OUTS", f"outs({operands(empty)})")
        return self.add(text, cells, element, is_dynamic)

    def transpose(self, matrix):
        text = f"linalg.transpose ins({operands(matrix)}) OUTS permutation = [1, 0]"
        return self.into_empty(text, matrix.cells.T, matrix.element)

    def generic(self, inputs, body, cells, element):
        """Elementwise. An input of lower rank is broadcast. A `body` makes %r of %a and %b."""
        axes = [f"d{axis}" for axis in range(cells.ndim)]
        maps = [
            f"affine_map<({', '.join(axes)}) -> ({', '.join(axes[-rank:])})>"
            for rank in [it.cells.ndim for it in inputs] + [cells.ndim]
        ]
        kinds = ", ".join(['"parallel"'] * cells.ndim)
        cell = "".join(f"%{name}: {it.element}, " for name, it in zip("ab", inputs))
        text = (
            f"linalg.generic {{indexing_maps = [{', '.join(maps)}], iterator_types = [{kinds}]}}"
            f" ins({operands(*inputs)}) OUTS {{ ^bb0({cell}%out: {element}):"
            f" {body} linalg.yield {'%r' if body else '%a'} : {element} }} -> TYPE"
        )
        return self.into_empty(text, cells, element, inputs[0].is_dynamic)

    def matmul(self, a, b):
        cells, kind = a.cells @ b.cells, ["matmul", "batch_matmul"][a.cells.ndim - 2]
        fill = f"linalg.fill ins(%zero : {a.element}) OUTS -> TYPE"
        zeros = self.into_empty(fill, cells, a.element, a.is_dynamic)
        text = f"linalg.{kind} ins({operands(a, b)}) outs({operands(zeros)}) -> TYPE"
        return self.add(text, cells, a.element, a.is_dynamic)

    def linear(self, x, weights, bias):
        matrix, element = self.transpose(weights), x.element
        if x.cells.ndim == 3:
            cells = np.broadcast_to(matrix.cells, (len(x.cells), *matrix.cells.shape))
            matrix = self.generic([matrix], "", cells, element)
        product, add = self.matmul(x, matrix), f"%r = arith.addf %a, %b : {element}"
        return self.generic([product, bias], add, product.cells + bias.cells, element)

    def relu(self, x):
        body = (
            f"%is = arith.cmpf ugt, %a, %zero : {x.element}"
            f" %r = arith.select %is, %a, %zero : {x.element}"
        )
        return self.generic([x], body, np.maximum(x.cells, 0), x.element)

    def text(self, result):
        lines = [
            f"func.func @main(%x: {self.x.type}) -> {result.type} {{",
            *self.lines,
            f"return {operands(result)}",
            "}",
        ]
        if self.resources:
            blobs = ", ".join(self.resources)
            lines.append(f"{{-# dialect_resources: {{builtin: {{{blobs}}}}} #-}}")
        return "\n".join(lines) + "\n"
