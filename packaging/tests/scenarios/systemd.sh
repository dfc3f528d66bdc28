# shellcheck shell=bash
# Boots the root under its own systemd. That takes over the control groups, so this runs in a virtual machine.
# The folders old and new hold two releases of the package NAME, whose unit is NAME.service.
share "$PWD"
rm -f "$ROOT/usr/sbin/policy-rc.d"
mount -t cgroup2 none "$ROOT/sys/fs/cgroup"
# shellcheck disable=SC2016
container="test" unshare --pid --fork --mount --kill-child sh -ec 'mount --rbind "$ROOT" "$ROOT"; cd "$ROOT"
    pivot_root . mnt; mount -t proc proc /proc; umount -l /mnt; exec /lib/systemd/systemd --unit=basic.target' &
machine=$!
trap 'kill -KILL $machine' EXIT
booted() { nsenter --target "$(pgrep -P $machine)" --all --wdns="$PWD" env -i PATH="$PATH" "$@"; }
for _ in {1..120}; do booted systemctl is-active basic.target && break; sleep 1; done
state() { booted systemctl show --value -p "$1" "$NAME.service"; }

restarts_and_stops() {
    same "$(state ActiveState) $(state UnitFileState)" 'active enabled'
    first=$(state MainPID)
    booted "${install[@]}" new/"$format/$NAME"[-_][0-9]*."$format"
    for _ in {1..30}; do [[ $(state MainPID) == @(0|"$first") ]] || break; sleep 1; done
    second=$(state MainPID)
    [[ $second != @(0|"$first") && $(state ActiveState) == active ]]

    : An upgrade does not start what the administrator has turned off
    booted systemctl disable --now "$NAME.service"
    booted "${install[@]}" new/"$format/$NAME"[-_][0-9]*."$format"
    same "$(state ActiveState) $(state UnitFileState)" 'inactive disabled'

    booted systemctl enable --now "$NAME.service"
    last=$(state MainPID)
    booted "$@" "$NAME"
    same "$(state ActiveState) $(state LoadState)" 'inactive not-found'
    fails booted test -e "/proc/$last"
    echo "$format: started as $first, restarted as $second, stopped"
}

format=deb install=(dpkg --install)
booted "${install[@]}" old/deb/"$NAME"_*.deb
restarts_and_stops dpkg --purge

format=rpm install=(rpm --upgrade --nodeps --replacepkgs)
booted "${install[@]}" old/rpm/"$NAME"-[0-9]*.rpm
same "$(state ActiveState)" inactive
booted systemctl start "$NAME.service"
restarts_and_stops rpm --erase --nodeps
