func.func @product(%A: memref<2x2xbf16>, %B: memref<2x2xbf16>, %C: memref<2x2xbf16>) {
  linalg.matmul ins(%A, %B : memref<2x2xbf16>, memref<2x2xbf16>) outs(%C : memref<2x2xbf16>)
  return
}

func.func @f32_to_bf16(%x: tensor<?xf32>) -> tensor<?xbf16> {
  %y = arith.truncf %x : tensor<?xf32> to tensor<?xbf16>
  return %y : tensor<?xbf16>
}

func.func @f64_to_bf16(%x: tensor<?xf64>) -> tensor<?xbf16> {
  %y = arith.truncf %x : tensor<?xf64> to tensor<?xbf16>
  return %y : tensor<?xbf16>
}

func.func @f32_to_f16(%x: tensor<?xf32>) -> tensor<?xf16> {
  %y = arith.truncf %x : tensor<?xf32> to tensor<?xf16>
  return %y : tensor<?xf16>
}

func.func @f64_to_f16(%x: tensor<?xf64>) -> tensor<?xf16> {
  %y = arith.truncf %x : tensor<?xf64> to tensor<?xf16>
  return %y : tensor<?xf16>
}

func.func @f16_to_f32(%x: tensor<?xf16>) -> tensor<?xf32> {
  %y = arith.extf %x : tensor<?xf16> to tensor<?xf32>
  return %y : tensor<?xf32>
}

func.func @bf16_to_f64(%x: tensor<?xbf16>) -> tensor<?xf64> {
  %y = arith.extf %x : tensor<?xbf16> to tensor<?xf64>
  return %y : tensor<?xf64>
}
