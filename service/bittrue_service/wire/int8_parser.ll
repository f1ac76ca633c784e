; Reads a list of integers of up to three digits, for digits.py.
;
; The list is text[:length], whose length is a multiple of 64, and then tail[:64]. It also reads the
; four characters before each. It writes one value for each run of digits that a character of the
; list ends. It returns their count, or -1 unless the list is JSON numbers with one comma between
; each two, and otherwise white space and brackets.
;
; Each step looks at 64 characters. %c0 holds them, %c1 those one place before them, and so on.

define i64 @read_list(ptr %text, i64 %length, ptr %tail, ptr %values) {
entry:
  %scratch = alloca <64 x i16>
  br label %block

block:
  %start = phi i64 [0, %entry], [%next_start, %next]
  %count0 = phi i64 [0, %entry], [%count, %next]
  %odd_before = phi i64 [0, %entry], [%odd_after, %next]
  %in_text = getelementptr i8, ptr %text, i64 %start
  %goes_on = icmp ult i64 %start, %length
  %at0 = select i1 %goes_on, ptr %in_text, ptr %tail
  %at1 = getelementptr i8, ptr %at0, i64 -1
  %at2 = getelementptr i8, ptr %at0, i64 -2
  %at3 = getelementptr i8, ptr %at0, i64 -3
  %at4 = getelementptr i8, ptr %at0, i64 -4
  %c0 = load <64 x i8>, ptr %at0, align 1
  %c1 = load <64 x i8>, ptr %at1, align 1
  %c2 = load <64 x i8>, ptr %at2, align 1
  %c3 = load <64 x i8>, ptr %at3, align 1
  %c4 = load <64 x i8>, ptr %at4, align 1
  %d0 = sub <64 x i8> %c0, splat (i8 48)
  %d1 = sub <64 x i8> %c1, splat (i8 48)
  %d2 = sub <64 x i8> %c2, splat (i8 48)
  %d3 = sub <64 x i8> %c3, splat (i8 48)
  %digit0 = icmp ult <64 x i8> %d0, splat (i8 10)
  %digit1 = icmp ult <64 x i8> %d1, splat (i8 10)
  %digit2 = icmp ult <64 x i8> %d2, splat (i8 10)
  %digit3 = icmp ult <64 x i8> %d3, splat (i8 10)

  ; For every place, the value of a number that would end just before it.
  %has_three = and <64 x i1> %digit2, %digit3
  %tens = select <64 x i1> %digit2, <64 x i8> %d2, <64 x i8> zeroinitializer
  %hundreds = select <64 x i1> %has_three, <64 x i8> %d3, <64 x i8> zeroinitializer
  %from_tens = mul <64 x i8> %tens, splat (i8 10)
  %under_100 = add <64 x i8> %from_tens, %d1
  %low = zext <64 x i8> %under_100 to <64 x i16>
  %high = zext <64 x i8> %hundreds to <64 x i16>
  %from_hundreds = mul <64 x i16> %high, splat (i16 100)
  %magnitude = add <64 x i16> %from_hundreds, %low
  %before_two = select <64 x i1> %digit3, <64 x i8> %c4, <64 x i8> %c3
  %before = select <64 x i1> %digit2, <64 x i8> %before_two, <64 x i8> %c2
  %is_negative = icmp eq <64 x i8> %before, splat (i8 45)
  %negated = sub <64 x i16> zeroinitializer, %magnitude
  %candidates = select <64 x i1> %is_negative, <64 x i16> %negated, <64 x i16> %magnitude
  store <64 x i16> %candidates, ptr %scratch

  ; A digit may not be a fourth one, or follow a leading zero. Only a digit may follow a minus.
  %is_fourth = and <64 x i1> %has_three, %digit1
  %zero1 = icmp eq <64 x i8> %d1, zeroinitializer
  %other2 = xor <64 x i1> %digit2, splat (i1 true)
  %after_leading_zero = and <64 x i1> %zero1, %other2
  %bad_for_digit = or <64 x i1> %is_fourth, %after_leading_zero
  %after_minus = icmp eq <64 x i8> %c1, splat (i8 45)
  %comma = icmp eq <64 x i8> %c0, splat (i8 44)
  %minus = icmp eq <64 x i8> %c0, splat (i8 45)
  %tab = icmp eq <64 x i8> %c0, splat (i8 9)
  %feed = icmp eq <64 x i8> %c0, splat (i8 10)
  %return = icmp eq <64 x i8> %c0, splat (i8 13)
  %space = icmp eq <64 x i8> %c0, splat (i8 32)
  %opening = icmp eq <64 x i8> %c0, splat (i8 91)
  %closing = icmp eq <64 x i8> %c0, splat (i8 93)
  %known1 = or <64 x i1> %comma, %minus
  %known2 = or <64 x i1> %known1, %tab
  %known3 = or <64 x i1> %known2, %feed
  %known4 = or <64 x i1> %known3, %return
  %known5 = or <64 x i1> %known4, %space
  %known6 = or <64 x i1> %known5, %opening
  %known = or <64 x i1> %known6, %closing
  %unknown = xor <64 x i1> %known, splat (i1 true)
  %bad_for_other = or <64 x i1> %unknown, %after_minus
  %bad = select <64 x i1> %digit0, <64 x i1> %bad_for_digit, <64 x i1> %bad_for_other

  ; From here on, a bit for each place. Numbers and commas must take turns, so counting both from
  ; the start, each number is an odd one and each comma an even one.
  %bad_bits = bitcast <64 x i1> %bad to i64
  %commas = bitcast <64 x i1> %comma to i64
  %digits = bitcast <64 x i1> %digit0 to i64
  %after_digits = bitcast <64 x i1> %digit1 to i64
  %edges = xor i64 %digits, %after_digits
  %starts = and i64 %edges, %digits
  %ends0 = and i64 %edges, %after_digits
  %both = or i64 %starts, %commas
  %odd_in_block = call i64 @running_parity(i64 %both)
  %odd = xor i64 %odd_in_block, %odd_before
  %odd_after = ashr i64 %odd, 63
  %odd_ones = and i64 %odd, %both
  %out_of_turn = xor i64 %odd_ones, %starts
  %faults = or i64 %bad_bits, %out_of_turn
  %is_sound = icmp eq i64 %faults, 0
  br i1 %is_sound, label %more, label %fail

more:
  %ends = phi i64 [%ends0, %block], [%later_ends, %number]
  %count = phi i64 [%count0, %block], [%next_count, %number]
  %any = icmp ne i64 %ends, 0
  br i1 %any, label %number, label %next

number:
  %end = call i64 @llvm.cttz.i64(i64 %ends, i1 true)
  %from = getelementptr i16, ptr %scratch, i64 %end
  %value = load i16, ptr %from
  %to = getelementptr i16, ptr %values, i64 %count
  store i16 %value, ptr %to
  %next_count = add i64 %count, 1
  %below = sub i64 %ends, 1
  %later_ends = and i64 %ends, %below
  br label %more

next:
  %next_start = add i64 %start, 64
  br i1 %goes_on, label %block, label %done

done:
  %ends_in_a_number = icmp ne i64 %odd_after, 0
  %result = select i1 %ends_in_a_number, i64 %count, i64 -1
  ret i64 %result

fail:
  ret i64 -1
}

; Each bit is the parity of those up to it.
define internal i64 @running_parity(i64 %of1) {
  %by1 = shl i64 %of1, 1
  %of2 = xor i64 %of1, %by1
  %by2 = shl i64 %of2, 2
  %of4 = xor i64 %of2, %by2
  %by4 = shl i64 %of4, 4
  %of8 = xor i64 %of4, %by4
  %by8 = shl i64 %of8, 8
  %of16 = xor i64 %of8, %by8
  %by16 = shl i64 %of16, 16
  %of32 = xor i64 %of16, %by16
  %by32 = shl i64 %of32, 32
  %of64 = xor i64 %of32, %by32
  ret i64 %of64
}

declare i64 @llvm.cttz.i64(i64, i1)
