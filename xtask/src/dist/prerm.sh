#!/bin/sh
# dpkg runs this before a removal or an upgrade. Only a removal stops and disables the service.
set -e
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
    systemctl disable --now profiler.service || true
fi
