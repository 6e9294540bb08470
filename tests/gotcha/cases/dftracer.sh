# DFTracer 2.2.0 from PyPI, with its bundled GOTCHA replaced, records a script's I/O.
# once: nothing is linked
# tools: the guest has no pip
# native: it needs a Python for the emulated machine
# shellcheck shell=bash

cp -r "$("$ROOT/scripts/needs/gotcha.sh")" site
for bundled in site/dftracer.libs/libgotcha-*.so.*; do cp "$PREFIX/lib/libgotcha.so" "$bundled"; done

cat >script.py <<'END'
import os

import dftracer.dftracer as tracer

tracer.initialize(log_file=os.path.abspath("trace"), data_dirs=os.path.abspath("data"), process_id=-1)
for index in range(3):
    path = os.path.abspath(f"data/{index}")
    descriptor = os.open(path, os.O_CREAT | os.O_WRONLY)
    os.write(descriptor, b"x" * 100)
    os.write(descriptor, b"y" * 11)
    os.close(descriptor)
    descriptor = os.open(path, os.O_RDONLY)
    assert len(os.read(descriptor, 1000)) == 111
    os.close(descriptor)
tracer.finalize()

# It has unwrapped now.
with open("data/0", "rb") as file:
    assert len(file.read()) == 111
END
mkdir data
PYTHONPATH=site DFTRACER_ENABLE=1 DFTRACER_TRACE_COMPRESSION=0 GOTCHA_DEBUG=1 run python3 script.py 2>log ||
    { cat log && exit 1; }
grep -q '^gotcha\[.*_unbind" wraps' log
same "$(zcat -f trace* | grep -oP '"name":"\K\w+(?=","cat":"POSIX")' | sort | uniq -c | xargs)" \
    '6 close 6 open64 3 read 6 write'
