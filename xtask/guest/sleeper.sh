#!/bin/sh
# Builds localhost/sleeper:1, a container image of busybox that sleeps, in the archive format that
# containerd, Docker and Podman all load.
set -eu
cd "$(mktemp -d)"
mkdir -p root/bin /var/lib/images
cp /bin/busybox root/bin/
for applet in mkdir mount sh sleep umount; do
    ln -s busybox "root/bin/$applet"
done
tar --create --file layer.tar --directory root .
jq --null-input --arg layer "sha256:$(sha256sum layer.tar | cut -d' ' -f1)" '{
    architecture: "amd64",
    os: "linux",
    config: {Cmd: ["/bin/sleep", "86400"], Env: ["PATH=/bin"], StopSignal: "SIGKILL"},
    rootfs: {type: "layers", diff_ids: [$layer]}
}' >config.json
echo '[{"Config": "config.json", "RepoTags": ["localhost/sleeper:1"], "Layers": ["layer.tar"]}]' >manifest.json
tar --create --file /var/lib/images/sleeper.tar manifest.json config.json layer.tar
rm -r "$PWD"
