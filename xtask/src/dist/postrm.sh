#!/bin/sh
# The history in /var/lib/profiler is the user's, and stays.
set -e
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi
