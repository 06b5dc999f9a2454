// RUN: hopt-opt %s -hopt --split-input-file --verify-diagnostics > /dev/null

func.func @rows(%A: memref<9x4xf64>, %B: memref<4x4xf64>, %C: memref<8x4xf64>) {
  // expected-error @+1 {{A has 9 rows but C has 8 rows}}
  hop.matmul %A, %B, %C : (memref<9x4xf64>, memref<4x4xf64>, memref<8x4xf64>)
  return
}

// -----

func.func @depth(%A: memref<4x5xf64>, %B: memref<6x4xf64>, %C: memref<4x4xf64>) {
  // expected-error @+1 {{A has 5 columns but B has 6 rows}}
  hop.matmul %A, %B, %C : (memref<4x5xf64>, memref<6x4xf64>, memref<4x4xf64>)
  return
}

// -----

func.func @columns(%A: memref<?x4xf64>, %B: memref<4x3xf64>, %C: memref<?x2xf64>) {
  // expected-error @+1 {{B has 3 columns but C has 2 columns}}
  hop.matmul %A, %B, %C : (memref<?x4xf64>, memref<4x3xf64>, memref<?x2xf64>)
  return
}

// -----

func.func @batch(%A: memref<2x4x4xf32>, %B: memref<4x4xf32>, %C: memref<3x4x4xf32>) {
  // expected-error @+1 {{A has 2 matrices but C has 3 matrices}}
  hop.matmul %A, %B, %C : (memref<2x4x4xf32>, memref<4x4xf32>, memref<3x4x4xf32>)
  return
}

// -----

func.func @batch_in_inputs_alone(%A: memref<2x4x4xf32>, %B: memref<4x4xf32>, %C: memref<4x4xf32>) {
  // expected-error @+1 {{has a batch dimension in A but none in C}}
  hop.matmul %A, %B, %C : (memref<2x4x4xf32>, memref<4x4xf32>, memref<4x4xf32>)
  return
}

// -----

func.func @rank(%A: memref<4xf64>, %B: memref<4x4xf64>, %C: memref<4x4xf64>) {
  // expected-error @+1 {{A is memref<4xf64>, of rank 1}}
  hop.matmul %A, %B, %C : (memref<4xf64>, memref<4x4xf64>, memref<4x4xf64>)
  return
}

// -----

func.func @inputs_differ(%A: memref<4x4xf32>, %B: memref<4x4xf64>, %C: memref<4x4xf64>) {
  // expected-error @+1 {{A has f32 and B has f64}}
  hop.matmul %A, %B, %C : (memref<4x4xf32>, memref<4x4xf64>, memref<4x4xf64>)
  return
}

// -----

func.func @accumulator(%A: memref<4x4xf16>, %B: memref<4x4xf16>, %C: memref<4x4xf16>) {
  // expected-error @+1 {{needs element type f32 in C when A and B have f16, but C has f16}}
  hop.matmul %A, %B, %C : (memref<4x4xf16>, memref<4x4xf16>, memref<4x4xf16>)
  return
}

// -----

func.func @element(%A: memref<4x4xi16>, %B: memref<4x4xi16>, %C: memref<4x4xi32>) {
  // expected-error @+1 {{does not support A's element type i16}}
  hop.matmul %A, %B, %C : (memref<4x4xi16>, memref<4x4xi16>, memref<4x4xi32>)
  return
}

// -----

func.func @tensor(%A: tensor<4x4xf32>, %B: memref<4x4xf32>, %C: memref<4x4xf32>) {
  // expected-error @+1 {{on tensors, use linalg.matmul}}
  hop.matmul %A, %B, %C : (tensor<4x4xf32>, memref<4x4xf32>, memref<4x4xf32>)
  return
}

// -----

func.func @size(%A: memref<2000000000000x1xf32>, %B: memref<1x1xf32>, %C: memref<2000000000000x1xf32>) {
  // expected-error @+1 {{the limit is 1099511627776}}
  hop.matmul %A, %B, %C : (memref<2000000000000x1xf32>, memref<1x1xf32>, memref<2000000000000x1xf32>)
  return
}

// -----

func.func @factor(%A: memref<4x4xf32>, %C: memref<4x4xf32>, %alpha: f64) {
  // expected-error @+1 {{needs alpha of C's element type f32, but it is f64}}
  hop.matmul %A, %A, %C, %alpha : (memref<4x4xf32>, memref<4x4xf32>, memref<4x4xf32>, f64)
  return
}

// -----

func.func @no_operands() {
  // expected-error @+1 {{expected 'hop.matmul %A, %B, %C}}
  hop.matmul
  return
}
