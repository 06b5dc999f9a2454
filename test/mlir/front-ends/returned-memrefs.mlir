// A returned memref is copied to the caller's room. It is then freed, if the call allocated it.
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: hopt build %s -o libreturned.a 2>&1 | not grep warning
// RUN: cc -Wall -Werror -I. %S/Inputs/returned.c libreturned.a -Wl,--wrap=malloc,--wrap=free -lm -o caller
// RUN: ./caller

// RUN: for f in product views table of_tensor; do hopt run %s -e $f --verify || exit 1; done
// RUN: hopt run %s -e table | grep -F 'result: i32[3] = 7, 8, 9'

// Only the call shows how large a dynamic result is.
// RUN: hopt run %s -e count_to --scalar n=4 | grep -F 'result: i64[4] = 0, 1, 2, 3'
// RUN: hopt run %s -e count_to --scalar n=0 | grep -F 'result: i64[0]'
// RUN: hopt run %s -e count_to --scalar n=100 --verify
// RUN: hopt run %s -e longer_each_time | grep -x 'result: i64\[1\] = 0'

func.func @product(%A: memref<2x3xf32>, %B: memref<3x2xf32>) -> memref<2x2xf32>
    attributes {llvm.emit_c_interface} {
  %zero = arith.constant 0.0 : f32
  %C = memref.alloc() {alignment = 64} : memref<2x2xf32>
  linalg.fill ins(%zero : f32) outs(%C : memref<2x2xf32>)
  linalg.matmul ins(%A, %B : memref<2x3xf32>, memref<3x2xf32>) outs(%C : memref<2x2xf32>)
  return %C : memref<2x2xf32>
}

!column = memref<2xf32, strided<[3], offset: 1>>
func.func @views(%A: memref<2x3xf32>) -> (!column, !column, memref<6xf32>) {
  %twice = memref.alloc() : memref<2x3xf32>
  linalg.add ins(%A, %A : memref<2x3xf32>, memref<2x3xf32>) outs(%twice : memref<2x3xf32>)
  %given = memref.subview %A[0, 1] [2, 1] [1, 1] : memref<2x3xf32> to !column
  %own = memref.subview %twice[0, 1] [2, 1] [1, 1] : memref<2x3xf32> to !column
  %flat = memref.collapse_shape %twice [[0, 1]] : memref<2x3xf32> into memref<6xf32>
  return %given, %own, %flat : !column, !column, memref<6xf32>
}

memref.global "private" constant @cells : memref<3xi32> = dense<[7, 8, 9]>
func.func @table() -> memref<3xi32> {
  %cells = memref.get_global @cells : memref<3xi32>
  return %cells : memref<3xi32>
}

func.func @of_tensor(%x: tensor<3xf32>) -> memref<3xf32> {
  %square = arith.mulf %x, %x : tensor<3xf32>
  %sum = arith.addf %square, %x : tensor<3xf32>
  %cells = bufferization.to_buffer %sum : tensor<3xf32> to memref<3xf32>
  return %cells : memref<3xf32>
}

func.func @count_to(%n: index) -> memref<?xi64> {
  %all = memref.alloc(%n) : memref<?xi64>
  affine.for %i = 0 to %n {
    %number = arith.index_cast %i : index to i64
    affine.store %number, %all[%i] : memref<?xi64>
  }
  return %all : memref<?xi64>
}

memref.global "private" @calls : memref<index> = dense<0>
func.func @longer_each_time() -> memref<?xi64> {
  %one = arith.constant 1 : index
  %calls = memref.get_global @calls : memref<index>
  %before = memref.load %calls[] : memref<index>
  %now = arith.addi %before, %one : index
  memref.store %now, %calls[] : memref<index>
  %all = call @count_to(%now) : (index) -> memref<?xi64>
  return %all : memref<?xi64>
}
