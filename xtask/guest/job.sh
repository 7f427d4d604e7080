#!/bin/sh
# Runs the host's script with the second serial port as its output, and powers off.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export HOME=/root

port=/dev/$(cat /share/port)
exec </dev/null >"$port" 2>&1
stty -F "$port" raw -echo 115200
cd /root && sh /share/script
printf '\001status %s\n' $?

# Setting a mode waits until the port has sent everything.
stty -F "$port" raw
# No sync: a script may leave a device that never answers.
exec busybox poweroff -n -f
