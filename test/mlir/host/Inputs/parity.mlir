func.func @parity(%A: memref<64xi32>, %B: memref<64xi32>, %C: memref<64xi32>) {
  affine.for %i = 0 to 64 {
    %a = affine.load %A[%i] : memref<64xi32>
    %b = affine.load %B[%i] : memref<64xi32>
    %c = affine.load %C[%i] : memref<64xi32>
    %two = arith.xori %a, %b : i32
    %three = arith.xori %two, %c : i32
    affine.store %three, %C[%i] : memref<64xi32>
  }
  return
}
