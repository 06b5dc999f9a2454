func.func @product(%A: memref<128x256xf32>, %B: memref<256x256xf32>, %C: memref<128x256xf32>) {
  hop.matmul %A, %B, %C {beta = 0.0} : (memref<128x256xf32>, memref<256x256xf32>, memref<128x256xf32>)
  return
}

func.func @scaled(%x: f64, %y: f64) -> f64 {
  %product = arith.mulf %x, %y : f64
  return %product : f64
}

func.func @halves(%A: memref<1x1xf16>, %B: memref<1x8xf16>, %C: memref<1x8xf32>) {
  hop.matmul %A, %B, %C {beta = 0.0} : (memref<1x1xf16>, memref<1x8xf16>, memref<1x8xf32>)
  return
}
