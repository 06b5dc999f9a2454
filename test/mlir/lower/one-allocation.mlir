// RUN: hopt-opt %s -hopt-all -convert-std-to-llvm | FileCheck %s
// RUN: hopt-run %s --verify

// CHECK-LABEL: llvm.func internal @hopt_matmul_0
// CHECK:       llvm.call @_mlir_memref_to_llvm_alloc
// CHECK-NOT:   llvm.call @_mlir_memref_to_llvm_alloc
// CHECK:       llvm.call @_mlir_memref_to_llvm_free
// CHECK-NOT:   llvm.call @_mlir_memref_to_llvm_free
// CHECK:       llvm.return
func.func @main(%A: memref<201x300xf64>, %B: memref<300x203xf64>, %C: memref<201x203xf64>) {
  hop.matmul %A, %B, %C {M_C = 99, K_C = 101, N_C = 104, hopt.pack_a = "block", hopt.pack_b = "block"}
    : (memref<201x300xf64>, memref<300x203xf64>, memref<201x203xf64>)
  return
}
