// An op on constants is computed while compiling only if nothing else can see or change its buffer.
// RUN: for f in reused updated returned hidden_view later_block variable; do \
// RUN:   hopt run %s -e $f || exit 1; done | FileCheck %s
// RUN: hopt-opt %s -hopt-operators | FileCheck %s --check-prefix=FOLDED
// FOLDED-DAG: memref.global "private" constant @hopt_folded_{{.*}} = dense<{{\[\[}}1, 3], [2, 4]]>
// FOLDED-DAG: memref.global "private" constant @hopt_folded_{{.*}} = dense<{{\[\[}}5, 7], [6, 8]]>

// A nested module gets constants of its own.
// RUN: (echo 'module @outer { module @inner {'; sed 's/!m\b/memref<2x2xi32>/g; /^memref<2x2xi32> =/d' %s; echo '} }') \
// RUN:   | hopt-opt -hopt-operators | grep hopt_folded

!m = memref<2x2xi32>
memref.global "private" constant @first : !m = dense<[[1, 2], [3, 4]]>
memref.global "private" constant @second : !m = dense<[[5, 6], [7, 8]]>
memref.global "private" @changing : !m = dense<[[1, 2], [3, 4]]>

// CHECK: = 6, 10, 8, 12
func.func @reused() -> !m {
  %first = memref.get_global @first : !m
  %second = memref.get_global @second : !m
  %buffer = memref.alloc() : !m
  %sum = memref.alloc() : !m
  linalg.transpose ins(%first : !m) outs(%buffer : !m) permutation = [1, 0]
  memref.copy %buffer, %sum : !m to !m
  linalg.transpose ins(%second : !m) outs(%buffer : !m) permutation = [1, 0]
  linalg.add ins(%buffer, %sum : !m, !m) outs(%sum : !m)
  memref.dealloc %buffer : !m
  return %sum : !m
}

// CHECK-NEXT: = 0, 3, 2, 4
func.func @updated() -> !m {
  %zero = arith.constant 0 : i32
  %first = memref.get_global @first : !m
  %buffer = memref.alloc() : !m
  %copy = memref.alloc() : !m
  linalg.transpose ins(%first : !m) outs(%buffer : !m) permutation = [1, 0]
  affine.store %zero, %buffer[0, 0] : !m
  memref.copy %buffer, %copy : !m to !m
  memref.dealloc %buffer : !m
  return %copy : !m
}

// CHECK-NEXT: = 1, 3, 2, 4
func.func @returned() -> !m {
  %first = memref.get_global @first : !m
  %buffer = memref.alloc() : !m
  linalg.transpose ins(%first : !m) outs(%buffer : !m) permutation = [1, 0]
  return %buffer : !m
}

func.func private @same(%given: !m) -> !m {
  return %given : !m
}

// CHECK-NEXT: = 1, 3, 2, 4
func.func @hidden_view() -> !m {
  %first = memref.get_global @first : !m
  %buffer = memref.alloc() : !m
  %view = call @same(%buffer) : (!m) -> !m
  linalg.transpose ins(%first : !m) outs(%buffer : !m) permutation = [1, 0]
  return %view : !m
}

// CHECK-NEXT: = 1, 3, 2, 4
func.func @later_block() -> !m {
  %first = memref.get_global @first : !m
  %buffer = memref.alloc() : !m
  linalg.transpose ins(%first : !m) outs(%buffer : !m) permutation = [1, 0]
  cf.br ^later
^later:
  return %buffer : !m
}

// CHECK-NEXT: = 2, 2, 3, 8
func.func @variable() -> !m {
  %zero = arith.constant 0 : i32
  %changing = memref.get_global @changing : !m
  %first = memref.get_global @first : !m
  %buffer = memref.alloc() : !m
  %sum = memref.alloc() : !m
  affine.store %zero, %changing[1, 0] : !m
  affine.store %zero, %changing[0, 1] : !m
  linalg.transpose ins(%changing : !m) outs(%buffer : !m) permutation = [1, 0]
  linalg.add ins(%buffer, %first : !m, !m) outs(%sum : !m)
  memref.dealloc %buffer : !m
  return %sum : !m
}
