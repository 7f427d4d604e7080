#!/bin/sh
# Runs the host's script with the second serial port as its output, and powers off.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export HOME=/root

exec </dev/null >/dev/ttyS1 2>&1
stty -F /dev/ttyS1 raw -echo 115200
cd /root && sh /share/script
echo $? >/share/status

# Setting a mode waits until the port has sent everything.
stty -F /dev/ttyS1 raw
# No sync: a script may leave a device that never answers.
exec busybox poweroff -n -f
