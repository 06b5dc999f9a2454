// RUN: hopt-opt %s --threads 2 -hopt-all -convert-std-to-llvm | FileCheck %s

// What a kernel calls is declared in its own module. It has a fallback, though N is too wide for a short call.
// CHECK:     module @inner
// CHECK-DAG: hopt.is_fallback
// CHECK-DAG: llvm.func @malloc
// CHECK-DAG: llvm.func @omp_get_max_threads
module {
  module @inner {
    func.func @wide(%A: memref<?x768xf32>, %B: memref<768x768xf32>, %C: memref<?x768xf32>) {
      hop.matmul %A, %B, %C : (memref<?x768xf32>, memref<768x768xf32>, memref<?x768xf32>)
      return
    }
  }
}
