// RUN: hopt-opt %s --cpu haswell -hopt-vect -hopt-unroll -hopt-scalrep 2>/dev/null | FileCheck %s
// RUN: hopt-opt %s -hopt-copy -hopt-vect -hopt-unroll -hopt-scalrep 2>/dev/null > %t.mlir
// RUN: hopt-run %t.mlir -e carried_tile --verify 2>&1 | FileCheck %s --check-prefix=ONE
// RUN: hopt-run %t.mlir -e dot --verify 2>&1 | FileCheck %s --check-prefix=ONE
// RUN: hopt-run %t.mlir -e two_nests --verify 2>&1 | FileCheck %s --check-prefix=TWO
// ONE: verified: 1 nest matches
// TWO: verified: 2 nests match

#at = affine_map<(x) -> (x)>
#rows = affine_map<(x) -> (x + 4, 30)>
#columns = affine_map<(x) -> (x + 8, 43)>

// k is innermost and carries the sum, and both sides of the tile have an edge.
// CHECK-LABEL: func private @hopt_nest_0(
// CHECK:       %{{.*}}:8 = affine.for {{.*}} iter_args
// CHECK:       vector.fma {{.*}} vector<4xf64>
func.func @carried_tile(%A: memref<30x64xf64>, %B: memref<64x43xf64>, %C: memref<30x43xf64>) {
  %zero = arith.constant 0.0 : f64
  affine.for %i0 = 0 to 30 step 4 {
    affine.for %j0 = 0 to 43 step 8 {
      affine.for %i = #at(%i0) to min #rows(%i0) {
        affine.for %j = #at(%j0) to min #columns(%j0) {
          %sum = affine.for %k = 0 to 64 iter_args(%part = %zero) -> f64 {
            %a = affine.load %A[%i, %k] : memref<30x64xf64>
            %b = affine.load %B[%k, %j] : memref<64x43xf64>
            %product = arith.mulf %a, %b : f64
            %next = arith.addf %part, %product : f64
            affine.yield %next : f64
          }
          affine.store %sum, %C[%i, %j] : memref<30x43xf64>
        }
      }
    }
  }
  return
}

// The loop's result comes back through a cell.
// CHECK-LABEL: func private @hopt_nest_1(
// CHECK:       vector.fma {{.*}} vector<8xf32>
// CHECK:       vector.reduction <add>
// CHECK-LABEL: func @dot(
// CHECK:       %[[CELL:.*]] = memref.alloca() : memref<f32>
// CHECK:       call @hopt_nest_1(%arg0, %arg1, %[[CELL]])
// CHECK-NEXT:  %[[SUM:.*]] = memref.load %[[CELL]][]
// CHECK-NEXT:  return %[[SUM]]
func.func @dot(%x: memref<1000xf32>, %y: memref<1000xf32>) -> f32 {
  %zero = arith.constant 0.0 : f32
  %sum = affine.for %i = 0 to 1000 iter_args(%part = %zero) -> f32 {
    %a = affine.load %x[%i] : memref<1000xf32>
    %b = affine.load %y[%i] : memref<1000xf32>
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %part, %product : f32
    affine.yield %next : f32
  }
  return %sum : f32
}

// CHECK-LABEL: func private @hopt_nest_2(
// CHECK:       arith.mulf {{.*}} vector<8xf32>
// CHECK-LABEL: func private @hopt_nest_3(
// CHECK:       arith.subf {{.*}} vector<8xf32>
// CHECK-LABEL: func @two_nests(
// CHECK:       call @hopt_nest_2(
// CHECK:       call @hopt_nest_3(
func.func @two_nests(%x: memref<100xf32>, %y: memref<99xf32>) {
  affine.for %i = 0 to 100 {
    %a = memref.load %x[%i] : memref<100xf32>
    %square = arith.mulf %a, %a : f32
    memref.store %square, %x[%i] : memref<100xf32>
  }
  affine.for %i = 0 to 99 {
    %here = affine.load %x[%i] : memref<100xf32>
    %next = affine.load %x[%i + 1] : memref<100xf32>
    %rise = arith.subf %next, %here : f32
    affine.store %rise, %y[%i] : memref<99xf32>
  }
  return
}
