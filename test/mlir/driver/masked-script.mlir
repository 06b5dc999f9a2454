// Upstream's vectorizer masks ragged tiles, and those masks are lowered.
// RUN: hopt-opt %s -transform-interpreter | grep vector.mask
// RUN: %python -c 'import numpy as np; np.save("%t.npy", np.ones((9, 9), np.float32))'
// RUN: hopt run %s --input A=%t.npy --input B=%t.npy --input C=%t.npy -o %t.out.npy
// RUN: %python -c 'import numpy as np; assert (np.load("%t.out.npy") == 10).all()'

module attributes {transform.with_named_sequence} {
  func.func @main(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
    linalg.matmul ins(%A, %B : memref<9x9xf32>, memref<9x9xf32>) outs(%C : memref<9x9xf32>)
    return
  }

  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %product = transform.structured.match ops{["linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op
    %tile, %loops:3 = transform.structured.tile_using_for %product tile_sizes [2, 4, 2]
      : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op)
    transform.structured.vectorize %tile vector_sizes [2, 4, 2] : !transform.any_op
    transform.yield
  }
}
