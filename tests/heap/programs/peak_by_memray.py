"""Runs a script under memray, and prints the bytes at the peak by the script's innermost line, as JSON."""

import collections
import json
import runpy
import sys

import memray

script = sys.argv[1]
with memray.Tracker("memray.bin", trace_python_allocators=True):
    runpy.run_path(script)

peak: collections.Counter[int] = collections.Counter()
for record in memray.FileReader("memray.bin").get_high_watermark_allocation_records():
    lines = [line for _, file, line in record.stack_trace() if file == script]
    # The arenas that hold the objects would count a second time.
    if lines and record.allocator != memray.AllocatorType.MMAP:
        peak[lines[0]] += record.size
print(json.dumps(peak))
