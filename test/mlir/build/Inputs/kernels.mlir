memref.global "private" constant @weights : memref<40x48xf32> = dense<0.5>

func.func @dynamic(%A: memref<?x?xf64>, %B: memref<?x?xf64, strided<[1, ?]>>, %C: memref<?x?xf64>, %alpha: f64)
    attributes {llvm.emit_c_interface} {
  hop.matmul %A, %B, %C, %alpha : (memref<?x?xf64>, memref<?x?xf64, strided<[1, ?]>>, memref<?x?xf64>, f64)
  return
}

func.func @layer(%A: memref<37x40xf32>, %C: memref<37x48xf32>) {
  %B = memref.get_global @weights : memref<40x48xf32>
  hop.matmul %A, %B, %C {beta = 0.0, hopt.pack_b = "once"} : (memref<37x40xf32>, memref<40x48xf32>, memref<37x48xf32>)
  return
}

func.func @square(%A: tensor<9x9xf32>) -> tensor<9x9xf32> {
  %zero = arith.constant dense<0.0> : tensor<9x9xf32>
  %C = linalg.matmul ins(%A, %A : tensor<9x9xf32>, tensor<9x9xf32>) outs(%zero : tensor<9x9xf32>) -> tensor<9x9xf32>
  return %C : tensor<9x9xf32>
}

// Its input must survive, and the copy of a strided view must need no runtime.
func.func @evens(%x: tensor<?xf32>, %count: index) -> tensor<?xf32> {
  %twice = arith.addf %x, %x : tensor<?xf32>
  %evens = tensor.extract_slice %twice[0] [%count] [2] : tensor<?xf32> to tensor<?xf32>
  return %evens : tensor<?xf32>
}
