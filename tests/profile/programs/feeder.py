"""Spends its time in known functions and lines, on two threads and through native code."""

import threading
import time


def spin(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(20000))  # the hot line


class Parser:
    def feed(self) -> None:
        spin(0.2)

    def größe(self, item: int) -> int:
        spin(0.1)
        return item


def rest() -> None:
    time.sleep(0.2)


thread = threading.Thread(target=rest)
thread.start()
Parser().feed()
sorted([1], key=Parser().größe)
thread.join()
