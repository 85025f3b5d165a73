#!/bin/sh
# A service that runs goes on with the new binary. None is enabled or started.
set -e
if [ "$1" = configure ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    systemctl try-restart profiler.service || true
fi
