#!/bin/bash
# Prints the folder that has memray, for Debian's python3.
set -euo pipefail
PATH=/usr/bin:$PATH exec "$(dirname "$0")/from-pypi" memray 1.19.1 rich==14.2.0 pygments==2.19.2 markdown-it-py==4.0.0 mdurl==0.1.2 \
    textual==6.5.0 typing-extensions==4.15.0 platformdirs==4.5.0 jinja2==3.1.6 markupsafe==3.0.3
