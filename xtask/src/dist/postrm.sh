#!/bin/sh
# dpkg runs this after it removes the package's files. The history in /var/lib/profiler is the
# user's data, so it is not deleted.
set -e
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi
