# Packs a tree that is already built. `cargo xtask dist` defines `tree` and `package_version`.

# The binary is static and stripped, and may be for another architecture.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
# Every rpm can unpack gzip.
%global _binary_payload w6.gzdio

Name: busymount
Version: %{package_version}
Release: 1
Summary: Names whoever keeps a mount or a block device busy
# The second is the GNU C Library's, which is linked in.
License: (MIT OR Apache-2.0) AND LGPL-2.1-or-later
AutoReqProv: no

%description
When umount says "target is busy", or a multipath flush says "map in use",
busymount names the process, container or pod in the way, says why, and says
how to free it. Its agent traces mount events with eBPF and exports Prometheus
metrics.

%install
cp -R %{tree}/. %{buildroot}
mv %{buildroot}/usr/share/zsh/vendor-completions %{buildroot}/usr/share/zsh/site-functions

%files
%defattr(644, root, root, 755)
%attr(755, root, root) /usr/bin/busymount
%config(noreplace) /etc/default/busymount
/usr/lib/systemd/system/busymount.service
/usr/lib/sysusers.d/busymount.conf
/usr/share/bash-completion/completions/busymount
/usr/share/doc/busymount
/usr/share/fish/vendor_completions.d/busymount.fish
/usr/share/man/man1/*
/usr/share/zsh/site-functions/_busymount

%post
# Without systemd there is no service, and the commands work all the same.
command -v systemd-sysusers >/dev/null || exit 0
systemd-sysusers busymount.conf
# Only the first installation enables and starts it, so an administrator's `disable` lasts.
action=try-restart
if [ "$1" = 1 ]; then
    systemctl --quiet enable busymount.service
    action=start
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    # A kernel that cannot run the agent must not fail the installation.
    systemctl "$action" busymount.service || true
fi

%preun
if [ "$1" = 0 ] && command -v systemctl >/dev/null; then
    systemctl --quiet disable busymount.service || true
    [ ! -d /run/systemd/system ] || systemctl stop busymount.service || true
fi

%postun
[ ! -d /run/systemd/system ] || systemctl daemon-reload || true
