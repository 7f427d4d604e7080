#!/busybox sh
# shellcheck shell=dash
# Mounts the disks, lays the overlay over the root, and starts the image's init.
set -e

/busybox mkdir -p /bin /dev /proc /new
/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs devtmpfs /dev
find / -maxdepth 1 -name '*.ko' | sort | xargs -r -n 1 insmod

mount -t ext4 -o noatime,noinit_itable /dev/vda /new
mkdir -p /new/usr/lib/modules /new/share
mount -t ext4 -o ro /dev/vdb /new/usr/lib/modules
mount -t ext4 -o ro /dev/vdc /new/share
ln -s share/checkout /new/checkout
chroot /new /bin/tar --extract --touch --keep-directory-symlink --no-overwrite-dir \
    --record-size=256K --file /share/overlay.tar
echo node >/new/etc/hostname
mount -o move /dev /new/dev

if [ -e /new/share/job.service ]; then
    units=/new/etc/systemd/system
    cp /new/share/job.service $units
    mkdir -p $units/multi-user.target.wants
    ln -s ../job.service $units/multi-user.target.wants
    exec switch_root /new /lib/systemd/systemd
fi
cp /new/share/init /new/init
exec switch_root /new /init
