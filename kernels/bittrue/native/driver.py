"""The loop that calls a program's kernels in turn, on one thread or on several.

It is the same for every program, which it reads from tables of 64-bit words:

    item      function, constants, operands, operand count, first part, last part
    operand   base, offset, stride: it lies at `bases[base] + offset + sample * stride`
    schedule  items, stage count, then the index of each stage's first item, and the item count

Base 0 is the arena, and base 1 the scratch memory.
The items of a stage may run at once, and a stage waits for the one before.
"""

import ctypes
import sys
from functools import cache
from typing import Any, NamedTuple

from bittrue.native import disk_cache
from bittrue.native.host import host
from bittrue.native.isa import Isa
from bittrue.native.jit import MachineCode, compile_object, target_name

MAX_OPERANDS = 256
# A job's words: items done, whether a kernel failed, and from here on a claim for each item.
JOB_DONE, JOB_FAILED, JOB_CLAIMS = 0, 1, 16
# Spins of some tens of nanoseconds each, before a waiting thread offers its CPU to others.
_SPINS_PER_YIELD = 256

_CALL_ITEM = f"""
%item = type {{ptr, ptr, ptr, i64, i64, i64}}
%operand = type {{i64, i64, i64}}

define internal i32 @call(ptr %schedule, i64 %index, ptr %bases, ptr %scratch, i64 %sample) {{
entry:
  %pointers = alloca ptr, i64 {MAX_OPERANDS}
  %items = load ptr, ptr %schedule
  %place = getelementptr %item, ptr %items, i64 %index
  %it = load %item, ptr %place
  %operands = extractvalue %item %it, 2
  %count = extractvalue %item %it, 3
  br label %locate
locate:
  %n = phi i64 [0, %entry], [%next, %locate]
  %described = getelementptr %operand, ptr %operands, i64 %n
  %op = load %operand, ptr %described
  %which = extractvalue %operand %op, 0
  %offset = extractvalue %operand %op, 1
  %stride = extractvalue %operand %op, 2
  %base.place = getelementptr ptr, ptr %bases, i64 %which
  %base = load ptr, ptr %base.place
  %skipped = mul i64 %sample, %stride
  %distance = add i64 %offset, %skipped
  %pointer = getelementptr i8, ptr %base, i64 %distance
  %slot = getelementptr ptr, ptr %pointers, i64 %n
  store ptr %pointer, ptr %slot
  %next = add i64 %n, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %locate, label %call
call:
  %kernel = extractvalue %item %it, 0
  %constants = extractvalue %item %it, 1
  %first = extractvalue %item %it, 4
  %last = extractvalue %item %it, 5
  %status = call i32 %kernel(ptr %pointers, ptr %constants, ptr %scratch, i64 %first, i64 %last)
  ret i32 %status
}}

define internal i64 @word(ptr %table, i64 %index) {{
  %place = getelementptr i64, ptr %table, i64 %index
  %value = load atomic i64, ptr %place acquire, align 8
  ret i64 %value
}}

define internal i64 @first_item(ptr %schedule, i64 %stage) {{
  %index = add i64 %stage, 2
  %value = call i64 @word(ptr %schedule, i64 %index)
  ret i64 %value
}}
"""

# Every item of every sample, in order.
_RUN_ALONE = """
define i32 @run(ptr %schedule, ptr %bases, i64 %samples) nounwind {
entry:
  %scratch.place = getelementptr ptr, ptr %bases, i64 1
  %scratch = load ptr, ptr %scratch.place
  %stages = call i64 @word(ptr %schedule, i64 1)
  %items = call i64 @first_item(ptr %schedule, i64 %stages)
  br label %sample.top
sample.top:
  %sample = phi i64 [0, %entry], [%sample.next, %sample.end]
  br label %item.top
item.top:
  %index = phi i64 [0, %sample.top], [%index.next, %item.end]
  %status = call i32 @call(ptr %schedule, i64 %index, ptr %bases, ptr %scratch, i64 %sample)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %item.end, label %end
item.end:
  %index.next = add i64 %index, 1
  %more.items = icmp ult i64 %index.next, %items
  br i1 %more.items, label %item.top, label %sample.end
sample.end:
  %sample.next = add i64 %sample, 1
  %more.samples = icmp slt i64 %sample.next, %samples
  br i1 %more.samples, label %sample.top, label %end
end:
  ret i32 %status
}
"""

# In each stage a thread begins with its own share, which keeps its rows in its own cache, and then
# takes what others have not claimed. So nobody waits for a thread that has not begun, and a thread
# may leave between stages, which it does once the word at `leave` is positive.
_RUN_TOGETHER = f"""
define void @share(ptr %schedule, ptr %bases, ptr %scratch, ptr %job, i64 %thread, i64 %threads,
                   ptr %leave, ptr %yield) nounwind {{
entry:
  %stages = call i64 @word(ptr %schedule, i64 1)
  %claims = getelementptr i64, ptr %job, i64 {JOB_CLAIMS}
  %gave_up = getelementptr i64, ptr %job, i64 {JOB_FAILED}
  br label %stage.top
stage.top:
  %stage = phi i64 [0, %entry], [%stage.next, %waited]
  %stage.next = add i64 %stage, 1
  %first = call i64 @first_item(ptr %schedule, i64 %stage)
  %last = call i64 @first_item(ptr %schedule, i64 %stage.next)
  %count = sub i64 %last, %first
  %scaled = mul i64 %count, %thread
  %own = udiv i64 %scaled, %threads
  br label %item.top
item.top:
  %step = phi i64 [0, %stage.top], [%step.next, %item.end]
  %around = add i64 %own, %step
  %within = urem i64 %around, %count
  %index = add i64 %first, %within
  %seen = call i64 @word(ptr %claims, i64 %index)
  %looks.free = icmp eq i64 %seen, 0
  br i1 %looks.free, label %claim, label %item.end
claim:
  %claim.place = getelementptr i64, ptr %claims, i64 %index
  %before = atomicrmw xchg ptr %claim.place, i64 1 acq_rel
  %won = icmp eq i64 %before, 0
  br i1 %won, label %work, label %item.end
work:
  %status = call i32 @call(ptr %schedule, i64 %index, ptr %bases, ptr %scratch, i64 0)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %finish, label %give_up
give_up:
  store atomic i64 1, ptr %gave_up release, align 8
  br label %finish
finish:
  %ignored = atomicrmw add ptr %job, i64 1 acq_rel
  br label %item.end
item.end:
  %step.next = add i64 %step, 1
  %more.items = icmp ult i64 %step.next, %count
  br i1 %more.items, label %item.top, label %wait
wait:
  %spins = phi i64 [1, %item.end], [%spins.next, %spin], [1, %sleep]
  %wanted = call i64 @word(ptr %leave, i64 0)
  %leaves = icmp sgt i64 %wanted, 0
  br i1 %leaves, label %end, label %look
look:
  %done = call i64 @word(ptr %job, i64 0)
  %ready = icmp uge i64 %done, %last
  br i1 %ready, label %waited, label %spin
spin:
  PAUSE
  %spins.next = add i64 %spins, 1
  %patient = icmp ult i64 %spins, {_SPINS_PER_YIELD}
  br i1 %patient, label %wait, label %sleep
sleep:
  %unused = call i32 %yield()
  br label %wait
waited:
  %more.stages = icmp ult i64 %stage.next, %stages
  br i1 %more.stages, label %stage.top, label %end
end:
  ret void
}}
"""

_PAUSES = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",
}


class Driver(NamedTuple):
    """ctypes releases the GIL for the length of each call."""

    run: Any
    share: Any
    yield_cpu: int
    code: MachineCode


def driver_source(architecture: str) -> str:
    return (_CALL_ITEM + _RUN_ALONE + _RUN_TOGETHER).replace("PAUSE", _PAUSES.get(architecture, ""))


@cache
def driver() -> Driver:
    key = f"driver for {target_name(Isa())}"
    if not (sections := disk_cache.read(key)):
        sections = [memoryview(compile_object(driver_source(host().architecture), Isa()))]
        disk_cache.write(key, sections)
    code = MachineCode(bytes(sections[0]))
    pointer, integer = ctypes.c_void_p, ctypes.c_int64
    run = ctypes.CFUNCTYPE(ctypes.c_int32, pointer, pointer, integer)
    share = ctypes.CFUNCTYPE(None, *[pointer] * 4, integer, integer, pointer, pointer)
    if sys.platform == "win32":
        yield_cpu = ctypes.cast(ctypes.windll.kernel32.SwitchToThread, pointer).value
    else:
        yield_cpu = ctypes.cast(ctypes.CDLL(None).sched_yield, pointer).value
    assert yield_cpu
    return Driver(run(code.address("run")), share(code.address("share")), yield_cpu, code)
