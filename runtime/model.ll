; Runs a compiled model, in a library and in hopt's own process alike.
;
; A model is a program for the small machine below, which src/onnx/program.rs writes and describes.
; It works out the sizes of a call, checks them, and calls the kernels in order.

; The program, the routines that it calls, the weights, and the bytes of the registers.
%hopt.model = type { ptr, ptr, ptr, i64 }
; The model, the inputs, the outputs or 0, and where to put the workspace's bytes or 0.
%hopt.query = type { ptr, i64, i64, ptr }
; The model, the inputs, the outputs, the workspace or 0, its bytes, the mode, a watcher and its context.
%hopt.call = type { ptr, i64, i64, ptr, i64, i64, ptr, ptr }

declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)

; Routine 0. Its words are the target, the source, the bytes of a row, the rows, and the two strides.
define i64 @hopt.model.copy(ptr %words) {
start:
  %all = load [6 x i64], ptr %words, align 1
  %target = extractvalue [6 x i64] %all, 0
  %source = extractvalue [6 x i64] %all, 1
  %bytes = extractvalue [6 x i64] %all, 2
  %rows = extractvalue [6 x i64] %all, 3
  %target_stride = extractvalue [6 x i64] %all, 4
  %source_stride = extractvalue [6 x i64] %all, 5
  %is_in_place = icmp eq i64 %target, %source
  %least = call i64 @llvm.smin.i64(i64 %bytes, i64 %rows)
  %is_empty = icmp slt i64 %least, 1
  %is_done = or i1 %is_in_place, %is_empty
  br i1 %is_done, label %done, label %row
row:
  %to = phi i64 [ %target, %start ], [ %next_to, %row ]
  %from = phi i64 [ %source, %start ], [ %next_from, %row ]
  %left = phi i64 [ %rows, %start ], [ %rest, %row ]
  %to_pointer = inttoptr i64 %to to ptr
  %from_pointer = inttoptr i64 %from to ptr
  call void @llvm.memcpy.p0.p0.i64(ptr %to_pointer, ptr %from_pointer, i64 %bytes, i1 false)
  %next_to = add i64 %to, %target_stride
  %next_from = add i64 %from, %source_stride
  %rest = sub i64 %left, 1
  %has_more = icmp sgt i64 %rest, 0
  br i1 %has_more, label %row, label %done
done:
  ret i64 0
}

define internal i64 @hopt.model.operand(ptr %registers, i64 %number, i64 %constant) alwaysinline {
  %register = getelementptr i64, ptr %registers, i64 %number
  %value = load i64, ptr %register, align 1
  %sum = add i64 %value, %constant
  ret i64 %sum
}

; `first` are the values of registers 1 to 5. Unless `watcher` is null, it hears of each call.
define internal i64 @hopt.model.interpret(ptr %model, ptr %registers, [5 x i64] %first, ptr %watcher, ptr %context) noinline {
start:
  %fields = load %hopt.model, ptr %model
  %program = extractvalue %hopt.model %fields, 0
  %routines = extractvalue %hopt.model %fields, 1
  %weights = extractvalue %hopt.model %fields, 2
  store i64 0, ptr %registers, align 1
  %given = getelementptr i64, ptr %registers, i64 1
  store [5 x i64] %first, ptr %given, align 1
  %weights_register = getelementptr i64, ptr %registers, i64 6
  store ptr %weights, ptr %weights_register, align 1
  br label %fetch
fetch:
  %at = phi i64 [ 0, %start ], [ %next, %set ], [ %next, %store ], [ %jumped, %jump ], [ %next, %end ], [ %next, %call ], [ %next, %tell ]
  %next = add i64 %at, 1
  %place = getelementptr [6 x i64], ptr %program, i64 %at
  %instruction = load [6 x i64], ptr %place, align 8
  %operation = extractvalue [6 x i64] %instruction, 0
  %target = extractvalue [6 x i64] %instruction, 1
  %x_register = extractvalue [6 x i64] %instruction, 2
  %x_constant = extractvalue [6 x i64] %instruction, 3
  %y_register = extractvalue [6 x i64] %instruction, 4
  %y_constant = extractvalue [6 x i64] %instruction, 5
  %x = call i64 @hopt.model.operand(ptr %registers, i64 %x_register, i64 %x_constant)
  %y = call i64 @hopt.model.operand(ptr %registers, i64 %y_register, i64 %y_constant)
  %register = getelementptr i64, ptr %registers, i64 %target
  %address = inttoptr i64 %x to ptr
  %is_negative = icmp slt i64 %x, 0
  switch i64 %operation, label %add [
    i64 1, label %multiply
    i64 2, label %divide
    i64 3, label %min
    i64 4, label %max
    i64 5, label %load
    i64 6, label %load_byte
    i64 7, label %store
    i64 8, label %jump
    i64 9, label %end
    i64 10, label %call
  ]
add:
  %sum = call { i64, i1 } @llvm.sadd.with.overflow.i64(i64 %x, i64 %y)
  br label %checked
multiply:
  %product = call { i64, i1 } @llvm.smul.with.overflow.i64(i64 %x, i64 %y)
  br label %checked
checked:
  %outcome = phi { i64, i1 } [ %sum, %add ], [ %product, %multiply ]
  %exact = extractvalue { i64, i1 } %outcome, 0
  %overflows = extractvalue { i64, i1 } %outcome, 1
  br i1 %overflows, label %too_large, label %set
divide:
  %is_positive = icmp sgt i64 %y, 0
  %divisor = select i1 %is_positive, i64 %y, i64 1
  %truncated = sdiv i64 %x, %divisor
  %remainder = srem i64 %x, %divisor
  %borrow = ashr i64 %remainder, 63
  %floored = add i64 %truncated, %borrow
  %quotient = select i1 %is_positive, i64 %floored, i64 0
  br label %set
min:
  %least = call i64 @llvm.smin.i64(i64 %x, i64 %y)
  br label %set
max:
  %most = call i64 @llvm.smax.i64(i64 %x, i64 %y)
  br label %set
load:
  %word = load i64, ptr %address, align 1
  br label %set
load_byte:
  %byte = load i8, ptr %address
  %widened = zext i8 %byte to i64
  br label %set
set:
  %value = phi i64 [ %exact, %checked ], [ %quotient, %divide ], [ %least, %min ], [ %most, %max ], [ %word, %load ], [ %widened, %load_byte ]
  store i64 %value, ptr %register, align 1
  br label %fetch
store:
  store i64 %y, ptr %address, align 1
  br label %fetch
jump:
  %jumped = select i1 %is_negative, i64 %target, i64 %next
  br label %fetch
end:
  br i1 %is_negative, label %ended, label %fetch
call:
  %entry = getelementptr ptr, ptr %routines, i64 %x
  %routine = load ptr, ptr %entry
  %unused = call i64 %routine(ptr %register)
  %is_watched = icmp ne ptr %watcher, null
  br i1 %is_watched, label %tell, label %fetch
tell:
  call void %watcher(ptr %context, i64 %y, ptr %register)
  br label %fetch
ended:
  ret i64 %y
too_large:
  ret i64 -3
}

define internal i64 @hopt.model.register_bytes(ptr %model) alwaysinline {
  %field = getelementptr %hopt.model, ptr %model, i64 0, i32 3
  %bytes = load i64, ptr %field
  ret i64 %bytes
}

; Its words are a query.
define i64 @hopt.model.shapes(ptr %words) {
start:
  %all = load %hopt.query, ptr %words
  %model = extractvalue %hopt.query %all, 0
  %inputs = extractvalue %hopt.query %all, 1
  %outputs = extractvalue %hopt.query %all, 2
  %answer = extractvalue %hopt.query %all, 3
  %own = call i64 @hopt.model.register_bytes(ptr %model)
  %registers = call ptr @aligned_alloc(i64 64, i64 %own)
  %has_failed = icmp eq ptr %registers, null
  br i1 %has_failed, label %no_memory, label %work
work:
  %with_inputs = insertvalue [5 x i64] zeroinitializer, i64 %inputs, 0
  %first = insertvalue [5 x i64] %with_inputs, i64 %outputs, 1
  %status = call i64 @hopt.model.interpret(ptr %model, ptr %registers, [5 x i64] %first, ptr null, ptr null)
  %bytes = call i64 @hopt.model.operand(ptr %registers, i64 4, i64 %own)
  call void @free(ptr %registers)
  %is_fine = icmp eq i64 %status, 0
  %is_asked = icmp ne ptr %answer, null
  %answers = and i1 %is_fine, %is_asked
  br i1 %answers, label %tell, label %done
tell:
  store i64 %bytes, ptr %answer
  br label %done
done:
  ret i64 %status
no_memory:
  ret i64 -1
}

; Its words are a call.
define i64 @hopt.model.run(ptr %words) {
start:
  %query = alloca %hopt.query
  %needed = alloca i64
  %all = load %hopt.call, ptr %words
  %model = extractvalue %hopt.call %all, 0
  %inputs = extractvalue %hopt.call %all, 1
  %outputs = extractvalue %hopt.call %all, 2
  %given = extractvalue %hopt.call %all, 3
  %given_bytes = extractvalue %hopt.call %all, 4
  %mode = extractvalue %hopt.call %all, 5
  %watcher = extractvalue %hopt.call %all, 6
  %context = extractvalue %hopt.call %all, 7
  %own = call i64 @hopt.model.register_bytes(ptr %model)
  %has_none = icmp eq ptr %given, null
  br i1 %has_none, label %measure, label %check
measure:
  %with_model = insertvalue %hopt.query zeroinitializer, ptr %model, 0
  %with_shapes = insertvalue %hopt.query %with_model, i64 %inputs, 1
  %question = insertvalue %hopt.query %with_shapes, ptr %needed, 3
  store %hopt.query %question, ptr %query
  %verdict = call i64 @hopt.model.shapes(ptr %query)
  %fits = icmp eq i64 %verdict, 0
  br i1 %fits, label %allocate, label %refuse
allocate:
  %needed_bytes = load i64, ptr %needed
  %allocated = call ptr @aligned_alloc(i64 64, i64 %needed_bytes)
  %has_failed = icmp eq ptr %allocated, null
  br i1 %has_failed, label %refuse, label %work
check:
  %is_small = icmp slt i64 %given_bytes, %own
  br i1 %is_small, label %refuse, label %work
work:
  %registers = phi ptr [ %allocated, %allocate ], [ %given, %check ]
  %bytes = phi i64 [ %needed_bytes, %allocate ], [ %given_bytes, %check ]
  %owned = phi ptr [ %allocated, %allocate ], [ null, %check ]
  %rest = getelementptr i8, ptr %registers, i64 %own
  %workspace = ptrtoint ptr %rest to i64
  %room = sub i64 %bytes, %own
  %with_inputs = insertvalue [5 x i64] poison, i64 %inputs, 0
  %with_outputs = insertvalue [5 x i64] %with_inputs, i64 %outputs, 1
  %with_workspace = insertvalue [5 x i64] %with_outputs, i64 %workspace, 2
  %with_room = insertvalue [5 x i64] %with_workspace, i64 %room, 3
  %first = insertvalue [5 x i64] %with_room, i64 %mode, 4
  %status = call i64 @hopt.model.interpret(ptr %model, ptr %registers, [5 x i64] %first, ptr %watcher, ptr %context)
  br i1 %has_none, label %release, label %done
release:
  call void @free(ptr %owned)
  br label %done
done:
  ret i64 %status
refuse:
  %reason = phi i64 [ %verdict, %measure ], [ -1, %allocate ], [ -4, %check ]
  ret i64 %reason
}
