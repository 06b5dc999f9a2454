; The kernel of Builtin::Scatter. $CELL is the type, and $COMBINE an instruction on %old and %new.

define i64 @$SYMBOL(ptr %words) {
start:
  %all = load { i64, i64, i64, ptr, ptr, ptr, ptr }, ptr %words, align 1
  %rows = extractvalue { i64, i64, i64, ptr, ptr, ptr, ptr } %all, 0
  %width = extractvalue { i64, i64, i64, ptr, ptr, ptr, ptr } %all, 1
  %count = extractvalue { i64, i64, i64, ptr, ptr, ptr, ptr } %all, 2
  %data = extractvalue { i64, i64, i64, ptr, ptr, ptr, ptr } %all, 3
  %positions = extractvalue { i64, i64, i64, ptr, ptr, ptr, ptr } %all, 4
  %updates = extractvalue { i64, i64, i64, ptr, ptr, ptr, ptr } %all, 5
  %result = extractvalue { i64, i64, i64, ptr, ptr, ptr, ptr } %all, 6
  %cells = mul i64 %rows, %width
  %end = getelementptr $CELL, ptr null, i64 %cells
  %bytes = ptrtoint ptr %end to i64
  call void @llvm.memcpy.p0.p0.i64(ptr %result, ptr %data, i64 %bytes, i1 false)
  %least = call i64 @llvm.smin.i64(i64 %cells, i64 %count)
  %has_work = icmp sgt i64 %least, 0
  br i1 %has_work, label %row, label %done
row:
  %number = phi i64 [ 0, %start ], [ %next_number, %next ]
  %position_place = getelementptr i64, ptr %positions, i64 %number
  %position = load i64, ptr %position_place, align 1
  %to = mul i64 %position, %width
  %from = mul i64 %number, %width
  %is_inside = icmp ult i64 %position, %rows
  br i1 %is_inside, label %cell, label %next
cell:
  %column = phi i64 [ 0, %row ], [ %next_column, %cell ]
  %target_number = add i64 %to, %column
  %source_number = add i64 %from, %column
  %target = getelementptr $CELL, ptr %result, i64 %target_number
  %source = getelementptr $CELL, ptr %updates, i64 %source_number
  %old = load $CELL, ptr %target, align 1
  %new = load $CELL, ptr %source, align 1
  %combined = $COMBINE
  store $CELL %combined, ptr %target, align 1
  %next_column = add i64 %column, 1
  %has_columns = icmp slt i64 %next_column, %width
  br i1 %has_columns, label %cell, label %next
next:
  %next_number = add i64 %number, 1
  %has_rows = icmp slt i64 %next_number, %count
  br i1 %has_rows, label %row, label %done
done:
  ret i64 0
}
