#!/bin/bash
# Fetches Perfetto's own protobuf definitions, which read our traces in the tests, and prints their folder.
exec "$(dirname "$0")/from-pypi" perfetto 0.59.1 protobuf==7.37.1
