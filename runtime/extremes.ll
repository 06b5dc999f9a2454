; The kernel of Builtin::Extremes. $CELL is the type of the keys, and $OUTRANKS defines %outranks from
; the keys %x and %y.
;
; A row's result is a heap of the best places so far, with the worst at its root. At the end it is
; sorted where it is.

define internal i1 @hopt.outranks($CELL %x, $CELL %y) alwaysinline {
  $OUTRANKS
  ret i1 %outranks
}

define internal i64 @hopt.item(ptr %heap, i64 %number) alwaysinline {
  %place = getelementptr i64, ptr %heap, i64 %number
  %item = load i64, ptr %place, align 1
  ret i64 %item
}

define internal i1 @hopt.precedes(ptr %keys, i64 %a, i64 %b) alwaysinline {
  %a_place = getelementptr $CELL, ptr %keys, i64 %a
  %b_place = getelementptr $CELL, ptr %keys, i64 %b
  %x = load $CELL, ptr %a_place, align 1
  %y = load $CELL, ptr %b_place, align 1
  %wins = call i1 @hopt.outranks($CELL %x, $CELL %y)
  %loses = call i1 @hopt.outranks($CELL %y, $CELL %x)
  %is_earlier = icmp slt i64 %a, %b
  %wins_tie = select i1 %loses, i1 false, i1 %is_earlier
  %precedes = or i1 %wins, %wins_tie
  ret i1 %precedes
}

; Puts `item` at `first` or below it, in a heap of `count` items.
define internal void @hopt.sink(ptr %keys, ptr %heap, i64 %count, i64 %first, i64 %item) {
start:
  %last = sub i64 %count, 1
  br label %level
level:
  %hole = phi i64 [ %first, %start ], [ %child, %lift ]
  %hole_place = getelementptr i64, ptr %heap, i64 %hole
  %twice = shl i64 %hole, 1
  %left = add i64 %twice, 1
  %has_child = icmp sle i64 %left, %last
  br i1 %has_child, label %compare, label %settle
compare:
  %after_left = add i64 %left, 1
  %right = call i64 @llvm.smin.i64(i64 %after_left, i64 %last)
  %left_item = call i64 @hopt.item(ptr %heap, i64 %left)
  %right_item = call i64 @hopt.item(ptr %heap, i64 %right)
  %is_right_worse = call i1 @hopt.precedes(ptr %keys, i64 %left_item, i64 %right_item)
  %child = select i1 %is_right_worse, i64 %right, i64 %left
  %worse = select i1 %is_right_worse, i64 %right_item, i64 %left_item
  %goes_down = call i1 @hopt.precedes(ptr %keys, i64 %item, i64 %worse)
  br i1 %goes_down, label %lift, label %settle
lift:
  store i64 %worse, ptr %hole_place, align 1
  br label %level
settle:
  store i64 %item, ptr %hole_place, align 1
  ret void
}

; `count` is from 1 to `width`.
define internal void @hopt.select(ptr %keys, i64 %width, ptr %heap, i64 %count) {
start:
  br label %fill
fill:
  %unfilled = phi i64 [ %count, %start ], [ %slot, %fill ]
  %slot = sub i64 %unfilled, 1
  call void @hopt.sink(ptr %keys, ptr %heap, i64 %count, i64 %slot, i64 %slot)
  %has_slots = icmp sgt i64 %slot, 0
  br i1 %has_slots, label %fill, label %scan
scan:
  %place = phi i64 [ %count, %fill ], [ %next_place, %try ], [ %next_place, %take ]
  %next_place = add i64 %place, 1
  %has_keys = icmp slt i64 %place, %width
  br i1 %has_keys, label %try, label %sort
try:
  %worst = call i64 @hopt.item(ptr %heap, i64 0)
  %is_better = call i1 @hopt.precedes(ptr %keys, i64 %place, i64 %worst)
  br i1 %is_better, label %take, label %scan
take:
  call void @hopt.sink(ptr %keys, ptr %heap, i64 %count, i64 0, i64 %place)
  br label %scan
sort:
  %unsorted = phi i64 [ %count, %scan ], [ %end, %sort ]
  %end = sub i64 %unsorted, 1
  %root = call i64 @hopt.item(ptr %heap, i64 0)
  %leaf = call i64 @hopt.item(ptr %heap, i64 %end)
  call void @hopt.sink(ptr %keys, ptr %heap, i64 %end, i64 0, i64 %leaf)
  %end_place = getelementptr i64, ptr %heap, i64 %end
  store i64 %root, ptr %end_place, align 1
  %has_items = icmp sgt i64 %end, 1
  br i1 %has_items, label %sort, label %done
done:
  ret void
}

define i64 @$SYMBOL(ptr %words) {
start:
  %all = load { i64, i64, i64, ptr, ptr }, ptr %words, align 1
  %rows = extractvalue { i64, i64, i64, ptr, ptr } %all, 0
  %width = extractvalue { i64, i64, i64, ptr, ptr } %all, 1
  %count = extractvalue { i64, i64, i64, ptr, ptr } %all, 2
  %keys = extractvalue { i64, i64, i64, ptr, ptr } %all, 3
  %places = extractvalue { i64, i64, i64, ptr, ptr } %all, 4
  %least = call i64 @llvm.smin.i64(i64 %rows, i64 %count)
  %has_work = icmp sgt i64 %least, 0
  br i1 %has_work, label %row, label %done
row:
  %own_keys = phi ptr [ %keys, %start ], [ %next_keys, %row ]
  %heap = phi ptr [ %places, %start ], [ %next_heap, %row ]
  %left = phi i64 [ %rows, %start ], [ %rest, %row ]
  call void @hopt.select(ptr %own_keys, i64 %width, ptr %heap, i64 %count)
  %next_keys = getelementptr $CELL, ptr %own_keys, i64 %width
  %next_heap = getelementptr i64, ptr %heap, i64 %count
  %rest = sub i64 %left, 1
  %has_rows = icmp sgt i64 %rest, 0
  br i1 %has_rows, label %row, label %done
done:
  ret i64 0
}
