// Ops that upstream's bufferization does not know are first rewritten to those that it does.
// RUN: hopt run %s -e of_tosa | grep -F 'result: f32[1, 2, 2] = 0, 0, 5, 12'
// RUN: hopt run %s -e packed | FileCheck %s --check-prefix=PACKED
// PACKED: result: i32[2, 2] = 1, 2, 3, 9
// PACKED-NEXT: result2: i32[3] = 1, 2, 3

// A mask has a byte for each cell.
// RUN: %python -c 'import numpy as np; np.save("%t.npy", np.array([True, False, True]))'
// RUN: hopt run %s -e masked --input mask=%t.npy | grep -F 'result: f32[3] = 1, 0, 3'
// RUN: hopt run %s -e masked --verify

// RUN: hopt run %s -e unordered | FileCheck %s --check-prefix=NAN
// NAN: result: f32[4] = 28, 10, 19, 31

// torch-mlir may declare this, whether or not the model draws random numbers.
ml_program.global private mutable @global_seed(dense<0> : tensor<i64>) : tensor<i64>

func.func @of_tosa() -> tensor<1x2x2xf32> {
  %a = "tosa.const"() {values = dense<[[[1.0, 2.0], [3.0, 4.0]]]> : tensor<1x2x2xf32>} : () -> tensor<1x2x2xf32>
  %bias = "tosa.const"() {values = dense<-10.0> : tensor<1x1x1xf32>} : () -> tensor<1x1x1xf32>
  %zero = "tosa.const"() {values = dense<0.0> : tensor<1xf32>} : () -> tensor<1xf32>
  %product = tosa.matmul %a, %a, %zero, %zero
    : (tensor<1x2x2xf32>, tensor<1x2x2xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x2x2xf32>
  %sum = tosa.add %product, %bias : (tensor<1x2x2xf32>, tensor<1x1x1xf32>) -> tensor<1x2x2xf32>
  %relu = tosa.clamp %sum {min_val = 0.0 : f32, max_val = 100.0 : f32} : (tensor<1x2x2xf32>) -> tensor<1x2x2xf32>
  return %relu : tensor<1x2x2xf32>
}

func.func @packed() -> (tensor<2x2xi32>, tensor<3xi32>) {
  %x = arith.constant dense<[1, 2, 3]> : tensor<3xi32>
  %nine = arith.constant 9 : i32
  %tiles = tensor.empty() : tensor<2x2xi32>
  %row = tensor.empty() : tensor<3xi32>
  %packed = linalg.pack %x padding_value(%nine : i32) inner_dims_pos = [0] inner_tiles = [2]
    into %tiles : tensor<3xi32> -> tensor<2x2xi32>
  %back = linalg.unpack %packed inner_dims_pos = [0] inner_tiles = [2] into %row : tensor<2x2xi32> -> tensor<3xi32>
  return %packed, %back : tensor<2x2xi32>, tensor<3xi32>
}

func.func @masked(%mask: tensor<3xi1>) -> tensor<3xf32> {
  %x = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %zeros = arith.constant dense<0.0> : tensor<3xf32>
  %kept = arith.select %mask, %x, %zeros : tensor<3xi1>, tensor<3xf32>
  return %kept : tensor<3xf32>
}

// Each comparison that holds for NaN sets one bit: ugt, uge, ult, ule and une, from the lowest up.
func.func @unordered() -> tensor<4xf32> {
  %x = arith.constant dense<[-1.0, 0.0, 1.0, 0x7FC00000]> : tensor<4xf32>
  %empty = tensor.empty() : tensor<4xf32>
  %bits = linalg.map ins(%x : tensor<4xf32>) outs(%empty : tensor<4xf32>) (%a: f32, %out: f32) {
    %zero = arith.constant 0.0 : f32
    %c1 = arith.constant 1.0 : f32
    %c2 = arith.constant 2.0 : f32
    %c4 = arith.constant 4.0 : f32
    %c8 = arith.constant 8.0 : f32
    %c16 = arith.constant 16.0 : f32
    %ugt = arith.cmpf ugt, %a, %zero : f32
    %uge = arith.cmpf uge, %a, %zero : f32
    %ult = arith.cmpf ult, %a, %zero : f32
    %ule = arith.cmpf ule, %a, %zero : f32
    %une = arith.cmpf une, %a, %zero : f32
    %b1 = arith.select %ugt, %c1, %zero : f32
    %b2 = arith.select %uge, %c2, %zero : f32
    %b4 = arith.select %ult, %c4, %zero : f32
    %b8 = arith.select %ule, %c8, %zero : f32
    %b16 = arith.select %une, %c16, %zero : f32
    %s2 = arith.addf %b1, %b2 : f32
    %s4 = arith.addf %s2, %b4 : f32
    %s8 = arith.addf %s4, %b8 : f32
    %s16 = arith.addf %s8, %b16 : f32
    linalg.yield %s16 : f32
  }
  return %bits : tensor<4xf32>
}
