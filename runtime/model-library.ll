; What a model's library exports. It follows model.ll, and src/onnx/library.rs adds its tables and
; the two routines that read and set OpenMP's thread count.

; 0 leaves the number to OpenMP.
@hopt.model.threads = internal global i32 0

; Runs a call on the threads that are set, and leaves OpenMP's count for the caller's thread as it was.
define internal i32 @hopt.model.on_threads(ptr %inputs, ptr %outputs, ptr %workspace, i64 %bytes, i64 %mode) {
start:
  %words = alloca %hopt.call
  %input_word = ptrtoint ptr %inputs to i64
  %output_word = ptrtoint ptr %outputs to i64
  %with_model = insertvalue %hopt.call zeroinitializer, ptr @hopt.model.itself, 0
  %with_inputs = insertvalue %hopt.call %with_model, i64 %input_word, 1
  %with_outputs = insertvalue %hopt.call %with_inputs, i64 %output_word, 2
  %with_workspace = insertvalue %hopt.call %with_outputs, ptr %workspace, 3
  %with_bytes = insertvalue %hopt.call %with_workspace, i64 %bytes, 4
  %call = insertvalue %hopt.call %with_bytes, i64 %mode, 5
  store %hopt.call %call, ptr %words
  %wanted = load atomic i32, ptr @hopt.model.threads monotonic, align 4
  %usual = call i32 @hopt.model.thread_count()
  %is_set = icmp sgt i32 %wanted, 0
  br i1 %is_set, label %set, label %run
set:
  call void @hopt.model.use_threads(i32 %wanted)
  br label %run
run:
  %word = call i64 @hopt.model.run(ptr %words)
  br i1 %is_set, label %restore, label %done
restore:
  call void @hopt.model.use_threads(i32 %usual)
  br label %done
done:
  %status = trunc i64 %word to i32
  ret i32 %status
}

define i32 @hopt.export.run(ptr %inputs, ptr %outputs, ptr %workspace, i64 %bytes) {
  %status = call i32 @hopt.model.on_threads(ptr %inputs, ptr %outputs, ptr %workspace, i64 %bytes, i64 1)
  ret i32 %status
}

define i32 @hopt.export.shapes(ptr %inputs, ptr %outputs, ptr %bytes) {
  %words = alloca %hopt.query
  %input_word = ptrtoint ptr %inputs to i64
  %output_word = ptrtoint ptr %outputs to i64
  %with_model = insertvalue %hopt.query poison, ptr @hopt.model.itself, 0
  %with_inputs = insertvalue %hopt.query %with_model, i64 %input_word, 1
  %with_outputs = insertvalue %hopt.query %with_inputs, i64 %output_word, 2
  %query = insertvalue %hopt.query %with_outputs, ptr %bytes, 3
  store %hopt.query %query, ptr %words
  %word = call i64 @hopt.model.shapes(ptr %words)
  %status = trunc i64 %word to i32
  ret i32 %status
}

define i32 @hopt.export.set_threads(i32 %count) {
  %most = load i32, ptr @hopt.model.most_threads
  %allowed = call i32 @llvm.smin.i32(i32 %count, i32 %most)
  store atomic i32 %allowed, ptr @hopt.model.threads monotonic, align 4
  %usual = call i32 @hopt.model.thread_count()
  %default = call i32 @llvm.smin.i32(i32 %usual, i32 %most)
  %is_set = icmp sgt i32 %allowed, 0
  %result = select i1 %is_set, i32 %allowed, i32 %default
  ret i32 %result
}

define ptr @hopt.export.describe() {
  ret ptr @hopt.model.description
}

; The messages start with that of status -4, and end with one for any status that they lack.
define ptr @hopt.export.message(i32 %status) {
  %number = add i32 %status, 4
  %last = load i32, ptr @hopt.model.last_message
  %known = call i32 @llvm.umin.i32(i32 %number, i32 %last)
  %entry = getelementptr ptr, ptr @hopt.model.messages, i32 %known
  %message = load ptr, ptr %entry
  ret ptr %message
}
