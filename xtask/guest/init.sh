#!/bin/sh
# PID 1 of an image without systemd: sets up as much of a node as the storage tools need.
set -e
export PATH=/usr/sbin:/usr/bin

busybox mount -t proc proc /proc
busybox mount -t sysfs sysfs /sys
busybox mount -t cgroup2 cgroup2 /sys/fs/cgroup
busybox mount -t tmpfs -o mode=755 tmpfs /run
busybox mkdir /dev/pts /dev/shm /run/lock
busybox mount -t devpts devpts /dev/pts
busybox mount -t tmpfs tmpfs /dev/shm
busybox mount --make-rshared /
busybox ln -s /proc/self/fd /dev/fd
busybox hostname node
busybox ip link set lo up
/lib/systemd/systemd-udevd --daemon --resolve-names=never
# Without systemd's socket, udevd drops a message that is sent while it is still accepting the
# connection, such as that of `udevadm settle`. At this priority no client runs in between.
chrt --reset-on-fork --fifo --pid 1 "$(busybox pidof systemd-udevd)"

# The shell reaps orphans while it waits.
/share/job
