#!/bin/bash
# Fetches DFTracer, a real client of libgotcha, unless it is there already, and prints its folder.
# The tests run it on our library. The benchmark takes the GOTCHA that it bundles as the peer.
exec "$(dirname "$0")/from-pypi" dftracer 2.2.0
