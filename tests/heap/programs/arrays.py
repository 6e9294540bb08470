"""Makes arrays and lists of known sizes, all of which are live at the peak."""

import numpy


def load(rows: int) -> object:
    return numpy.zeros((rows, 1000))


def derive() -> object:
    return numpy.arange(2_000_000) * 2.5


def label() -> object:
    return [str(number) * 5 for number in range(100_000)]


kept = [derive(), load(3000), label()]
