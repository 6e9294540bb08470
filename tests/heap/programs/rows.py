"""Keeps objects of known sizes from known lines, on two threads and through native code."""

from __future__ import annotations

import os
import threading

kept: list[object] = [None] * 10000


class Parser:
    def feed(self, first: int) -> None:
        for place in range(first, first + 1000):
            kept[place] = b"x" * (100 + first // 1000)  # small

    def größe(self, item: int) -> int:
        kept[9999] = bytearray(5_000_000)  # large
        return item


Parser().feed(0)
thread = threading.Thread(target=Parser().feed, args=(1000,))
thread.start()
thread.join()
sorted([1], key=Parser().größe)
for number in range(50):
    # Each of these code objects may get the address of the last.
    exec(compile(f"kept[{3000 + number}] = b'y' * (10000 + number)", f"made{number}.py", "exec"))
assert len(str(number * 1000)) == 5  # A profile-guided 3.10 has an inlined allocator here.
os._exit(0)
