# shellcheck shell=bash
# The checks of an upgrade. FORMAT is rpm or deb, and HINTS has the likely causes of a failure.

fail() {
    printf 'error: %s\n%s' "$1" "$HINTS"
    exit 1
}

declare -A edits=()

# A blank line changes the checksum of any file of settings, and not its meaning.
edit() {
    printf '\n\n' >>"$ROOT$1"
    edits[$1]=$(sha256sum <"$ROOT$1" | cut -c -64)
}

# Prints nothing for a package that is not installed.
installed_version() {
    if [ "$FORMAT" = deb ]; then
        # shellcheck disable=SC2016 # dpkg expands them
        inside dpkg-query -Wf '${db:Status-Status} ${Version}\n' "$1" 2>/dev/null | sed -n 's/^installed //p' || true
    else
        rpm -qa --qf '%{evr}\n' "$1" | sed 's/^0://'
    fi
}

expect_version() {
    local found
    found=$(installed_version "$1")
    [ "$found" = "$2" ] || fail "after the upgrade $1 is ${found:-removed}, not ${2:-removed}"
}

expect_heir() {
    [ -n "$(installed_version "$1")" ] ||
        fail "the upgrade lost $2, which has gone from $3 to $1; give that one \`split_from\` or \`renamed_from\`"
}

expect_edit() {
    [ "$(sha256sum <"$ROOT$1" | cut -c -64)" = "${edits[$1]}" ] || fail "the upgrade did not keep the edit of $1"
}

# A file of settings that has gone must no longer take effect, and its edit must be somewhere.
expect_saved() {
    [ ! -e "$ROOT$1" ] ||
        fail "$1 is in no package now, yet stays; its package needs upgrades = [{ removed_config = \"$1\" }]"
    find "$ROOT/etc" "$ROOT$(dirname "$1")" -type f -exec sha256sum {} + >"$TMPDIR/sums" 2>/dev/null || true
    grep -q "${edits[$1]}" "$TMPDIR/sums" || fail "the upgrade lost the edit of $1"
}

# PACKAGE [LINK TARGET]...: if it is installed, its files are as it has them, but for the settings.
expect_whole() {
    local package=$1 check=(rpm --verify --nodeps --noscripts --nomtime --noghost --nouser --nogroup)
    [ -n "$(installed_version "$package")" ] || return 0
    shift
    while (($#)); do
        [ "$(readlink "$ROOT$1")" = "$2" ] || fail "after the upgrade $1 is not a link to $2"
        shift 2
    done
    [ "$FORMAT" = rpm ] || check=(inside dpkg --verify)
    "${check[@]}" "$package" >"$TMPDIR/log" || true
    if grep -vE '^\S+ +c /' "$TMPDIR/log"; then fail "after the upgrade these files of $package are not as packaged"; fi
}

# MANAGER PACKAGE...
remove_installed() {
    local manager=$1 verb=remove packages=() package
    [ "$FORMAT" = rpm ] || verb=purge
    for package in "${@:2}"; do [ -z "$(installed_version "$package")" ] || packages+=("$package"); done
    quietly "$manager" "$verb" "${packages[@]}"
}
