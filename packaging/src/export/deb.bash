# shellcheck shell=bash disable=SC2154,SC2034 # it shares its variables with the recipe and the other parts
# Fills each package's folder below debian/, with its control files and its dependencies.

quoted() { printf "'%s'" "${1//\'/\'\\\'\'}"; }

# Prints what a soname has in a shlibs file: its name and its version.
split_soname() { [[ $1 =~ ^(.+)\.so\.(.+)$ || $1 =~ ^(.+)-([0-9].*)\.so$ ]] && echo "${BASH_REMATCH[1]} ${BASH_REMATCH[2]}"; }

pin() { [ "$1" = "$package" ] || depends+=("$1 (= $version)"); }

# dpkg-shlibdeps is asked about the system's libraries alone: it finds a stand-in for each of the others.
add_library_depends() {
    local soname own is_public stubs=$work/stubs
    rm -rf "$stubs" && mkdir "$stubs" && : >"$stubs/shlibs"
    for soname in ${needed[$1]}; do
        own=
        if ! is_listed "$soname" "${ignored_requires[@]}"; then
            find_own "$1" "$soname"
            [ -n "$own" ] || continue
            pin "${holder[$own]}"
        fi
        ln -s "$root${own:-$1}" "$stubs/$soname"
        split_soname "$soname" >>"$stubs/shlibs" || true
    done
    [ -n "${needed[$1]}" ] || return 0
    own=$(dpkg-shlibdeps -O --warnings=0 -L"$stubs/shlibs" -l"$stubs" -e"debian/$package$1")
    depends+=("${own#shlibs:Depends=}")
}

add_module_depends() {
    local module folder
    while read -r module _; do
        ! is_listed "pkgconfig($module)" "${ignored_requires[@]}" || continue
        for folder in "/usr/lib/$DEB_HOST_MULTIARCH" /usr/lib /usr/share; do
            [ -z "${holder[$folder/pkgconfig/$module.pc]-}" ] || { pin "${holder[$folder/pkgconfig/$module.pc]}" && continue 2; }
        done
        depends+=("$(dpkg-query --search "/usr/*/pkgconfig/$module.pc" 2>/dev/null | sed 's/[:,].*//;q' || true)")
    done < <(PKG_CONFIG_MAXIMUM_TRAVERSE_DEPTH=1 PKG_CONFIG_PATH=$root${1%/*} pkg-config --print-requires --print-requires-private "$root$1")
}

add_document() {
    local path=debian/$package$1
    [[ ! -e $path && ! -L ${path%/*} ]] || return 0
    mkdir -p "${path%/*}" && cat >"$path"
}

# The terms that only the source archive has.
add_terms() {
    local file
    while IFS= read -r file; do [ -z "$file" ] || sed 's/^/ /; s/^[[:space:]]*$/ ./' "$file"; done <<<"${terms[$package]-}"
}

write_package() {
    local top=debian/$package path bits program real depends=() attributes='' script
    mkdir -p "$top/DEBIAN"
    for path in "${paths[@]}"; do
        case ${kind[$path]} in
        d) mkdir -p "$top$path" ;;
        [fl]) ln -P "$root$path" "$top$path" ;;
        esac
    done
    path=debian/generated/$package.copyright
    [ -f "$path" ] || path=debian/copyright
    add_document "/usr/share/doc/$package/copyright" < <(cat "$path" && add_terms)
    add_document "/usr/share/doc/$package/changelog.Debian.gz" < <(gzip -9n <debian/changelog)
    path=debian/generated/$package.overrides
    [ ! -f "$path" ] || add_document "/usr/share/lintian/overrides/$package" <"$path"

    for path in "${paths[@]}"; do
        [[ ${kind[$path]} != l || -z ${libraries[$path]-} ]] || pin "${holder[${libraries[$path]}]}"
        [[ ${kind[$path]} == [fd] ]] || continue
        printf -v bits %04o $((8#${modes[$path]}))
        [[ ${roles[$path]-} != *config ]] || { echo "$path" >>"$top/DEBIAN/conffiles" && bits=-; }
        [[ ${owners[$path]} == root:root && (${kind[$path]} != d || $bits == 0755) ]] ||
            attributes+="    own ${owners[$path]} $bits $(quoted "$path")"$'\n'
        [ -z "${caps_of[$path]-}" ] || attributes+="    cap '${caps_of[$path]}' $(quoted "$path")"$'\n'
        [ -z "${is_code[$path]-}" ] || add_library_depends "$path"
        if read_interpreter "$path"; then depends+=("${interpreters[/${real##*/}]-}"); fi
        [[ $path != /usr/*/pkgconfig/*.pc ]] || add_module_depends "$path"
        if offers "$path" || [[ $path == /etc/ld.so.conf.d/* ]]; then echo "$ldconfig_trigger" >"$top/DEBIAN/triggers"; fi
        if offers "$path" && real=$(split_soname "${sonames[$path]}"); then echo "$real $package (>= ${version%-*})" >>"$top/DEBIAN/shlibs"; fi
    done
    [ ! -f "$top/DEBIAN/shlibs" ] || LC_ALL=C sort -uo "$top/DEBIAN/shlibs" "$top/DEBIAN/shlibs"
    (IFS=, && echo "misc:Depends=${depends[*]-}") >"$top.substvars"

    for script in preinst postinst prerm postrm; do
        path=debian/generated/$package.$script real=
        [[ $script != postinst || -z $attributes ]] || real=$attributes_start${attributes}fi$'\n'
        [[ -f $path || $real ]] || continue
        { printf '%s' "$script_start$real" && if [ -f "$path" ]; then tail -n +3 "$path"; fi; } >"$top/DEBIAN/$script"
        chmod 755 "$top/DEBIAN/$script"
    done
}

# Strips the binaries, and only then sets owners and modes. An owner that this host lacks is left to postinst.
seal() {
    local path whole=()
    for path in "${verbatim[@]}"; do whole+=("-Xdebian/${holder[$path]}$path"); done
    for path in "${!is_code[@]}"; do chmod u+rwx "$root$path"; done
    dh_strip "$@" "${whole[@]}"
    for package in "${packages[@]}"; do
        list "$package"
        for path in "${paths[@]}"; do
            [[ ${kind[$path]} == [fd] ]] || continue
            [ "${owners[$path]}" = root:root ] || chown "${owners[$path]}" "debian/$package$path" 2>/dev/null || true
            chmod "00${modes[$path]}" "debian/$package$path"
        done
    done
}
