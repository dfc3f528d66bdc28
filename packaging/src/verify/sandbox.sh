#!/bin/bash
# Runs as root in new namespaces: unpacks a system into $ROOT, then runs a script beside it.
# Usage: sandbox.sh ARCHIVE SCRATCH UCX_PACK SCRIPT
set -euo pipefail
archive=$1 scratch=$2 ucx_pack=$3 script=$4

# Everything is written to memory, and ends with the namespace.
mount -t tmpfs -o mode=755 tmpfs "$scratch"
export ROOT=$scratch/root HOME=$scratch/home TMPDIR=$scratch/tmp
export PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C.UTF-8 DEBIAN_FRONTEND=noninteractive
mkdir "$ROOT" "$HOME" "$TMPDIR"
tar -C "$ROOT" --anchored --exclude='./dev/*' -xf "$archive"
# The package managers hand TMPDIR on to the packages' scripts.
mkdir -p "$ROOT$TMPDIR"
mount -t proc proc "$ROOT/proc"
mount -t sysfs sysfs "$ROOT/sys"
mount --rbind /dev "$ROOT/dev"
mount -t tmpfs tmpfs "$ROOT/dev/shm"
ip link set lo up
echo "127.0.0.1 localhost $HOSTNAME" >"$ROOT/etc/hosts"
mkdir -p "$ROOT"/etc/{yum.repos.d,zypp/repos.d,apt/keyrings,apt/sources.list.d,apt/preferences.d}
rm -f "$ROOT"/etc/apt/sources.list "$ROOT"/etc/apt/sources.list.d/*
# Debian's rpm would keep its database in the home folder.
if [ ! -e "$ROOT/var/lib/rpm" ]; then echo '%_dbpath /var/lib/rpm' >"$HOME/.rpmmacros"; fi

inside() { chroot "$ROOT" env -i PATH="$PATH" LC_ALL=C DEBIAN_FRONTEND=noninteractive HOME=/root "$@"; }

# Makes a folder of the host visible in the root, under the same name.
share() { mkdir -p "$ROOT$1" && mount --bind -o ro "$1" "$ROOT$1"; }

# Tells rpm what a Debian root provides: its libraries, and the names given here.
# shellcheck disable=SC2120 # the script passes them
describe_root() {
    if [ -e "$ROOT/var/lib/dpkg/status" ] && [ ! -e "$TMPDIR/system.rpm" ]; then
        echo /usr/lib64 >"$ROOT/etc/ld.so.conf.d/lib64.conf"
        "$ucx_pack" describe-root "$ROOT" "$TMPDIR/system.rpm" "$@"
        command rpm --root "$ROOT" --install "$TMPDIR/system.rpm" 2>&1 | sed '/assuming you know\|use Alien/d'
    fi
}

rpm() { describe_root && command rpm --root "$ROOT" "$@"; }
zypper() { describe_root && command zypper --root "$ROOT" --non-interactive --gpg-auto-import-keys "$@"; }
apt-get() { inside apt-get --yes -o APT::Sandbox::User=root -o Dpkg::Use-Pty=0 "$@"; }
dnf() {
    describe_root && command dnf --installroot "$ROOT" --releasever 1 --assumeyes \
        --setopt reposdir="$ROOT/etc/yum.repos.d" --setopt skip_if_unavailable=0 "$@"
}

# shellcheck source=/dev/null
. "$script"
