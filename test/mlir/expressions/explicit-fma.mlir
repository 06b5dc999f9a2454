// An FMA that the program asks for stays one. Here it finds the error of a rounded product.
// RUN: hopt run %s -e single --verify && hopt run %s -e double --verify
// RUN: hopt run %s -e single | FileCheck %s
// CHECK: f32[8] = {{.*}}{{[1-9]}}

// Logs know it by the key that release 0.1.0 gave it.
// RUN: hopt run %s -e single --log %S/Inputs/explicit-fma.jsonl --cpu x86-64 --print-schedule 2>&1 | FileCheck %s --check-prefix=LOG
// REQUIRES: x86_64
// LOG: split t0 d0 3

func.func @single(%X: memref<8xf32>, %Y: memref<8xf32>) {
  %factor = arith.constant 0.1 : f32
  linalg.map ins(%X : memref<8xf32>) outs(%Y : memref<8xf32>) (%x: f32, %y: f32) {
    %product = arith.mulf %x, %factor : f32
    %negated = arith.negf %product : f32
    %error = math.fma %x, %factor, %negated : f32
    linalg.yield %error : f32
  }
  return
}

func.func @double(%X: memref<8xf64>, %Y: memref<8xf64>) {
  %factor = arith.constant 0.1 : f64
  linalg.map ins(%X : memref<8xf64>) outs(%Y : memref<8xf64>) (%x: f64, %y: f64) {
    %product = arith.mulf %x, %factor : f64
    %negated = arith.negf %product : f64
    %error = math.fma %x, %factor, %negated : f64
    linalg.yield %error : f64
  }
  return
}
