// Routines that -convert-std-to-llvm copies into a module, so that its output needs libc alone.

llvm.func @malloc(i64) -> !llvm.ptr
llvm.func @free(!llvm.ptr)
llvm.func @write(i32, !llvm.ptr, i64) -> i64
llvm.func @exit(i32)

llvm.mlir.global private constant @hopt_out_of_memory("error: out of memory: an allocation failed\0A")

// Unless `holds`, writes the message to standard error and exits with status 1.
llvm.func internal @hopt_require(%holds: i1, %message: !llvm.ptr, %length: i64) {
  llvm.cond_br %holds, ^done, ^fail
^fail:
  %stderr = llvm.mlir.constant(2 : i32) : i32
  %status = llvm.mlir.constant(1 : i32) : i32
  %written = llvm.call @write(%stderr, %message, %length) : (i32, !llvm.ptr, i64) -> i64
  llvm.call @exit(%status) : (i32) -> ()
  llvm.unreachable
^done:
  llvm.return
}

// What memref.alloc and memref.dealloc become. The memory is malloc's, so a caller may free it.
llvm.func internal @_mlir_memref_to_llvm_alloc(%bytes: i64) -> !llvm.ptr {
  %one = llvm.mlir.constant(1 : i64) : i64
  %some = llvm.intr.umax(%bytes, %one) : (i64, i64) -> i64
  %memory = llvm.call @malloc(%some) : (i64) -> !llvm.ptr
  %null = llvm.mlir.zero : !llvm.ptr
  %holds = llvm.icmp "ne" %memory, %null : !llvm.ptr
  %message = llvm.mlir.addressof @hopt_out_of_memory : !llvm.ptr
  %length = llvm.mlir.constant(43 : i64) : i64
  llvm.call @hopt_require(%holds, %message, %length) : (i1, !llvm.ptr, i64) -> ()
  llvm.return %memory : !llvm.ptr
}

llvm.func internal @_mlir_memref_to_llvm_free(%memory: !llvm.ptr) {
  llvm.call @free(%memory) : (!llvm.ptr) -> ()
  llvm.return
}
