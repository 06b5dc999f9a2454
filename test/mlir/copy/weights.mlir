// RUN: hopt-opt %s -hopt-all | FileCheck %s
// RUN: hopt-opt %s -hopt-all -inline -symbol-dce -canonicalize | hopt-run -e constant --verify
// RUN: hopt-opt %s -hopt-all -convert-std-to-llvm | hopt-run -e transposed_constant --verify
// RUN: hopt-opt %s -hopt -hopt-vect | hopt-run -e in_a_loop --verify 2>&1 | FileCheck %s --check-prefix=LOOP

memref.global "private" constant @weights : memref<3x5xf32> =
  dense<[[1.0, 2.0, 3.0, 4.0, 5.0], [6.0, 7.0, 8.0, 9.0, -1.0], [-2.0, -3.0, -4.0, -5.0, -6.0]]>

// A constant B is packed when the module is loaded.
// CHECK:       llvm.func internal @hopt_matmul_0_pack_at_load()
// CHECK:       call @hopt_matmul_0_pack(
// CHECK:       llvm.mlir.global_ctors ctors = [@hopt_matmul_0_pack_at_load]
// CHECK-LABEL: func @constant
// CHECK:       %[[PACKED:.*]] = memref.get_global @hopt_matmul_0_pack_buffer
// CHECK-NEXT:  call @hopt_matmul_0({{.*}}, %[[PACKED]])
func.func @constant(%A: memref<19x3xf32>, %C: memref<19x5xf32>) {
  %B = memref.get_global @weights : memref<3x5xf32>
  hop.matmul %A, %B, %C {hopt.pack_b = "once"} : (memref<19x3xf32>, memref<3x5xf32>, memref<19x5xf32>)
  return
}

// One that has to be packed needs no attribute for that.
// CHECK-LABEL: func @transposed_constant
// CHECK:       memref.get_global @hopt_matmul_1_pack_buffer
func.func @transposed_constant(%A: memref<19x5xf32>, %C: memref<19x3xf32>) {
  %W = memref.get_global @weights : memref<3x5xf32>
  %B = memref.transpose %W (i, j) -> (j, i) : memref<3x5xf32> to memref<5x3xf32, strided<[1, 5]>>
  hop.matmul %A, %B, %C {hopt.vectorize = "j"} : (memref<19x5xf32>, memref<5x3xf32, strided<[1, 5]>>, memref<19x3xf32>)
  return
}

// Any other B is packed before the loops around its product, if the op says that it stays the same.
// CHECK-LABEL: func @in_a_loop
// CHECK-NEXT:  %[[PACKED:.*]] = memref.alloc()
// CHECK-NEXT:  call @hopt_matmul_2_pack(%arg1, %[[PACKED]])
// CHECK-NEXT:  affine.for
// CHECK-NEXT:    call @hopt_matmul_2(
// CHECK-NEXT:  }
// CHECK-NEXT:  memref.dealloc %[[PACKED]]
// LOOP: 3 products match
func.func @in_a_loop(%A: memref<13x311xf64>, %B: memref<311x203xf64>, %C: memref<13x203xf64>) {
  affine.for %step = 0 to 3 {
    hop.matmul %A, %B, %C {hopt.pack_b = "once"} : (memref<13x311xf64>, memref<311x203xf64>, memref<13x203xf64>)
  }
  return
}
