// Each packs 12 KiB, and so they must not share a frame.
func.func @twice(%A: memref<8x96xf32>, %B: memref<96x32xf32>, %C: memref<8x32xf32>, %D: memref<?x96xf32>, %E: memref<?x32xf32>) {
  hop.matmul %A, %B, %C {hopt.pack_a = "never", hopt.pack_b = "block"} : (memref<8x96xf32>, memref<96x32xf32>, memref<8x32xf32>)
  hop.matmul %D, %B, %E {hopt.pack_a = "never", hopt.pack_b = "block"} : (memref<?x96xf32>, memref<96x32xf32>, memref<?x32xf32>)
  return
}

func.func @large(%A: memref<128x256xf32>, %B: memref<256x256xf32, strided<[1, 256]>>, %C: memref<128x256xf32>) {
  hop.matmul %A, %B, %C {K_C = 64, M_C = 48, N_C = 48} : (memref<128x256xf32>, memref<256x256xf32, strided<[1, 256]>>, memref<128x256xf32>)
  return
}
