// RUN: hopt-opt %s --cpu haswell --threads 3 -hopt -hopt-copy -hopt-vect -hopt-parallel --verify-diagnostics | FileCheck %s
// RUN: hopt-opt %s --threads 3 -hopt-all -convert-std-to-llvm | FileCheck %s --check-prefix=OPENMP
// RUN: hopt-opt %s -hopt-all -convert-std-to-llvm | FileCheck %s --check-prefix=SERIAL
// RUN: hopt-opt %s --threads 3 -hopt-all -convert-std-to-llvm | hopt-run -e tall --verify
// RUN: hopt-run %s --threads 2 -e tall --verify --explain 2>&1 | FileCheck %s --check-prefix=WHY

// The threads pack one block of B together, and then share it.
// CHECK-LABEL: func private @hopt_matmul_0
// CHECK:       %[[B:.*]] = memref.alloc() {{.*}}"B_packed"} : memref<16x256x8xf64>
// CHECK:       affine.parallel (%{{.*}}) = (0) to (3)
// CHECK:         affine.vector_store %{{.*}}, %[[B]]
// CHECK:       affine.parallel (%{{.*}}) = (0) to (3)
// CHECK:         affine.vector_load %[[B]]
// OPENMP: omp.parallel num_threads(
// SERIAL-NOT: omp.
// WHY: remark: 2 threads share the register tiles of each block
func.func @tall(%A: memref<1201x512xf64>, %B: memref<512x128xf64>, %C: memref<1201x128xf64>) {
  hop.matmul %A, %B, %C {hopt.resident = "B", M_C = 1206, K_C = 256, N_C = 128, M_R = 6, N_R = 8}
    : (memref<1201x512xf64>, memref<512x128xf64>, memref<1201x128xf64>)
  return
}

// CHECK-LABEL: func private @hopt_matmul_1
// CHECK-NOT:   affine.parallel
// expected-remark @+2 {{the product runs on one thread: it is too small to repay waking more}}
func.func @small(%A: memref<80x96xf64>, %B: memref<96x64xf64>, %C: memref<80x64xf64>) {
  hop.matmul %A, %B, %C {M_C = 16, K_C = 32, N_C = 32, M_R = 4, N_R = 8, K_U = 2}
    : (memref<80x96xf64>, memref<96x64xf64>, memref<80x64xf64>)
  return
}
