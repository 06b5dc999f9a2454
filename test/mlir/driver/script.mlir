// The script runs once: where the pipeline says, or else before hopt's passes. Then it is gone.
// RUN: hopt-opt %s -transform-interpreter 2> %t.said | FileCheck %s --check-prefix=TILED --implicit-check-not=transform.
// RUN: hopt-opt %s -hopt-raise 2>> %t.said | FileCheck %s --check-prefix=RAISED --implicit-check-not=transform.
// RUN: hopt-opt %s -transform-interpreter -hopt-raise 2>> %t.said | FileCheck %s --check-prefix=RAISED
// RUN: hopt-opt %s -p 'builtin.module(transform-interpreter{entry-point=__transform_main},hopt-all)' 2>> %t.said \
// RUN:   | hopt-run --verify 2>> %t.said
// TILED: scf.for
// TILED-NOT: scf.for
// TILED: linalg.matmul ins({{.*}}memref<4x6xf32
// RAISED: scf.for
// RAISED-NOT: scf.for
// RAISED: "hop.matmul"

// RUN: hopt-opt %s -convert-std-to-llvm 2>> %t.said | mlir-translate --mlir-to-llvmir -o /dev/null
// RUN: hopt-run %s 2>> %t.said
// RUN: hopt run %s 2>> %t.said
// RUN: hopt build %s -o %t.ll 2>> %t.said
// RUN: grep -c 'remark: tiling' %t.said | grep -x 8
// RUN: hopt run %s --verify

// It stays until its last use. With upstream's other passes alone it does not run, as in mlir-opt.
// RUN: hopt-opt %s -transform-interpreter -transform-interpreter=entry-point=generalize | FileCheck %s --check-prefix=TWICE
// TWICE: scf.for
// TWICE: linalg.generic
// RUN: mlir-opt %s -cse -o %t.upstream
// RUN: hopt-opt %s -cse | diff - %t.upstream

// The payload may be a module beside the script's.
// RUN: sed 's|^// PAYLOAD ||' %s | hopt run - --verify

// RUN: sed 's/@__transform_main/@other/' %s | hopt run - --verify 2>&1 | FileCheck %s --check-prefix=UNUSED
// UNUSED: warning: the transform script is dropped without having run, as it has no @__transform_main
// RUN: sed 's/tile_sizes \[4\]/tile_sizes [4, 0, 0, 0]/' %s | not hopt build - -o %t.ll 2>&1 | grep 'error: too many tiles'

// PAYLOAD module {
func.func @main(%A: memref<8x6xf32>, %B: memref<6x5xf32>, %C: memref<8x5xf32>) {
  linalg.matmul ins(%A, %B : memref<8x6xf32>, memref<6x5xf32>) outs(%C : memref<8x5xf32>)
  return
}
// PAYLOAD }

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %product = transform.structured.match ops{["linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op
    transform.debug.emit_remark_at %product, "tiling" : !transform.any_op
    %tiled, %loop = transform.structured.tile_using_for %product tile_sizes [4]
      : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
  transform.named_sequence @generalize(%root: !transform.any_op {transform.readonly}) {
    %product = transform.structured.match ops{["linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op
    %generic = transform.structured.generalize %product : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}
