// RUN: hopt-run %s --threads 2 --verify --explain 2>&1 | FileCheck %s

// Each thread takes its own part of C through all of k.
// CHECK-COUNT-2: remark: 2 threads share the blocks
// CHECK: verified: 2 products match
func.func @main(%x: memref<1x1500xf64>, %W: memref<1500x1501xf64>, %y: memref<1x1501xf64>,
                %A: memref<32x20000xf64>, %B: memref<20000x32xf64>, %C: memref<32x32xf64>) {
  hop.matmul %x, %W, %y : (memref<1x1500xf64>, memref<1500x1501xf64>, memref<1x1501xf64>)
  hop.matmul %A, %B, %C : (memref<32x20000xf64>, memref<20000x32xf64>, memref<32x32xf64>)
  return
}
