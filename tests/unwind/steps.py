"""For gdb: runs `main` one instruction at a time, and writes the thread's state and gdb's backtrace at each new one."""

import json
import platform

import gdb

REGISTERS = {
    "x86_64": "rax rdx rcx rbx rsi rdi rbp sp r8 r9 r10 r11 r12 r13 r14 r15 pc".split(),
    "aarch64": [f"x{number}" for number in range(31)] + ["sp", "pc"],
}[platform.machine()]
# More than the start-up code above `main` takes, and less than the kernel puts above that.
ABOVE_MAIN = 384


def register(name):
    return int(gdb.newest_frame().read_register(name)) % 2**64


def backtrace():
    frame = gdb.newest_frame()
    while frame:
        if frame.type() not in (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME):
            yield frame.pc()
        frame = frame.older()


for command in ["set backtrace past-main on", "set debug-file-directory", "break *main", "run"]:
    gdb.execute(command, to_string=True)
process, top, stops = gdb.selected_inferior(), register("sp"), {}
while register("sp") <= top and (register("sp") < top or gdb.newest_frame().name() == "main"):
    if register("pc") not in stops:
        stack = process.read_memory(register("sp"), top + ABOVE_MAIN - register("sp")).tobytes()
        stops[register("pc")] = [list(map(register, REGISTERS)), list(memoryview(stack).cast("Q")), list(backtrace())]
    gdb.execute("stepi", to_string=True)

starts = {}
for fields in map(str.split, open(f"/proc/{process.pid}/maps")):
    start, end = (int(bound, 16) for bound in fields[0].split("-"))
    if fields[-1] == "[vdso]":
        gdb.execute(f"dump binary memory vdso {start} {end}")
        starts["vdso"] = start
    elif fields[-1].startswith("/"):
        starts.setdefault(fields[-1], start)
with open("stops.json", "w") as out:
    json.dump([starts, list(stops.values())], out)
