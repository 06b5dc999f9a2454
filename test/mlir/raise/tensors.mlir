// A linear layer and a ReLU on tensors, in the form that torch-mlir gives them.
// RUN: hopt-opt %s -hopt-all | FileCheck %s
// RUN: hopt-opt %s -hopt-all | hopt-run --verify | FileCheck %s --check-prefix=RESULT
// RUN: hopt-run %s | FileCheck %s --check-prefix=RESULT

#same = affine_map<(i, j) -> (i, j)>

// CHECK-LABEL: func @forward(%arg0: memref<?x3xf32>) -> memref<?x2xf32>
// CHECK:       linalg.fill
// CHECK:       call @hopt_matmul_0
// CHECK:       linalg.generic
func.func @forward(%x: tensor<?x3xf32>) -> tensor<?x2xf32> {
  %weights = arith.constant dense<[[1.0, -1.0], [2.0, 0.0], [3.0, -2.0]]> : tensor<3x2xf32>
  %zero = arith.constant 0.0 : f32
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x3xf32>
  %empty = tensor.empty(%rows) : tensor<?x2xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x2xf32>) -> tensor<?x2xf32>
  %product = linalg.matmul ins(%x, %weights : tensor<?x3xf32>, tensor<3x2xf32>) outs(%zeros : tensor<?x2xf32>) -> tensor<?x2xf32>
  %relu = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%product : tensor<?x2xf32>) outs(%empty : tensor<?x2xf32>) {
  ^bb0(%in: f32, %out: f32):
    %kept = arith.maximumf %in, %zero : f32
    linalg.yield %kept : f32
  } -> tensor<?x2xf32>
  return %relu : tensor<?x2xf32>
}

func.func private @printMemrefF32(tensor<*xf32> {bufferization.access = "read"})

// RESULT:      {{\[\[}}14, 0],
// RESULT-NEXT: [0, 6]]
func.func @main() {
  %x = arith.constant dense<[[1.0, 2.0, 3.0], [-4.0, 1.0, -1.0]]> : tensor<2x3xf32>
  %any = tensor.cast %x : tensor<2x3xf32> to tensor<?x3xf32>
  %y = call @forward(%any) : (tensor<?x3xf32>) -> tensor<?x2xf32>
  %unranked = tensor.cast %y : tensor<?x2xf32> to tensor<*xf32>
  call @printMemrefF32(%unranked) : (tensor<*xf32>) -> ()
  return
}
