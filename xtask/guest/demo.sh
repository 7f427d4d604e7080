#!/bin/sh
# The guest's side of `cargo xtask demo`. It stops at the first step that goes otherwise than told.
set -eu
grep -q busymount.guest /proc/cmdline || {
    echo "this runs only in a guest: use \`cargo xtask demo\`" >&2
    exit 2
}

chapter() {
    echo "## $*"
}

# Shows a command, runs it, and requires the exit code given first.
expect() {
    echo "\$ $2"
    code=0
    sh -c "$2" || code=$?
    [ "$code" = "$1" ] || {
        echo "expected exit code $1, got $code"
        exit 1
    }
}

await() {
    timeout 60 sh -c "until $1; do sleep 0.2; done" >/dev/null 2>&1 || {
        echo "waited in vain for: $1"
        exit 1
    }
}

staging=/var/lib/kubelet/plugins/kubernetes.io/csi/pv/pvc-81f3c2
metrics='curl -s localhost:10116/metrics'
mkdir -p $staging/globalmount /srv/demo/rootfs/bin
echo '{"driverName":"block.csi.example.com","volumeHandle":"lun-7"}' >$staging/vol_data.json
cd /srv/demo

chapter "This is Linux $(uname -r). Start the agent."
echo '$ busymount run &'
busymount run --web.listen-address 127.0.0.1:10116 >agent.log 2>&1 &
agent=$!
await 'curl -sf localhost:10116/readyz'

chapter "A SCSI disk arrives over two paths, and multipath makes one map of it."
modprobe --all sd_mod dm_multipath
modprobe scsi_debug dev_size_mb=64 add_host=2 vpd_use_hostno=0 delay=0
await 'test -b /dev/sda -a -b /dev/sdb'
udevadm settle
multipath -v0
expect 0 'multipath -l 2>/dev/null'

chapter "A CSI driver formats the volume and stages it."
expect 0 'mkfs.ext4 -q /dev/mapper/mpatha'
udevadm settle
expect 0 "mount /dev/mapper/mpatha $staging/globalmount"

chapter "An unrelated container starts, with the node's / bound rprivate: \`hostPath: /\` in a pod."
cp /bin/busybox rootfs/bin/sleep
runc spec
jq '.process += {terminal: false, args: ["/bin/sleep", "infinity"]}
    | .mounts += [{source: "/", destination: "/host", options: ["rbind", "rprivate"]}]' \
    config.json >edited.json
mv edited.json config.json
expect 0 "jq -c '.mounts[-1]' config.json"
expect 0 'runc run --detach node-tuner >runc.log 2>&1'
await 'runc ps node-tuner | grep -q sleep'

chapter "The node is drained. The driver cannot unmount the volume: a backup has a file open."
sh -c "exec 3>$staging/globalmount/orders.db; exec sleep infinity" >/dev/null 2>&1 &
backup=$!
await "test -e /proc/$backup/fd/3"
expect 32 "umount $staging/globalmount"
expect 1 "busymount why $staging/globalmount"
expect 0 "kill $backup"
wait $backup 2>/dev/null || true

chapter "Now the unmount works, but the driver cannot flush the map."
expect 0 "umount $staging/globalmount"
expect 1 'multipath -f mpatha'

chapter "The usual tools find nothing."
expect 1 'findmnt /dev/mapper/mpatha'
expect 1 'lsof /dev/mapper/mpatha'
expect 1 'fuser -m /dev/mapper/mpatha'

chapter "busymount saw the flush fail, and knows who holds the map."
await "$metrics | grep -q ^busymount_device_blocked"
expect 1 'busymount why mpatha'

chapter "So does Prometheus."
expect 0 "$metrics | grep -E '^busymount_(device_|flush_failures_total.*multipath\")'"

chapter "Release the copy. The container keeps running, the alarm ends, and the flush succeeds."
expect 0 'busymount release mpatha --apply'
expect 0 'runc list | grep running'
await "! $metrics | grep -q ^busymount_device_"
expect 1 "$metrics | grep ^busymount_device_"
expect 0 'busymount why mpatha'
expect 0 'multipath -f mpatha && echo flushed'

runc delete --force node-tuner
kill $agent
wait $agent
