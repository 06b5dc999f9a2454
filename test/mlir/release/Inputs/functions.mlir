func.func @scaled(%A: memref<?x?xf64>, %B: memref<?x2xf64, strided<[?, 1]>>, %C: memref<?x2xf64>, %alpha: f64)
    attributes {llvm.emit_c_interface} {
  hop.matmul %A, %B, %C, %alpha : (memref<?x?xf64>, memref<?x2xf64, strided<[?, 1]>>, memref<?x2xf64>, f64)
  return
}

func.func @square(%A: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %zero = arith.constant dense<0.0> : tensor<2x2xf32>
  %C = linalg.matmul ins(%A, %A : tensor<2x2xf32>, tensor<2x2xf32>) outs(%zero : tensor<2x2xf32>) -> tensor<2x2xf32>
  return %C : tensor<2x2xf32>
}

func.func @main(%A: memref<1x2xf16>, %B: memref<2x1xf16>, %C: memref<1x1xf32>, %count: index) -> index {
  hop.matmul %A, %B, %C : (memref<1x2xf16>, memref<2x1xf16>, memref<1x1xf32>)
  return %count : index
}
