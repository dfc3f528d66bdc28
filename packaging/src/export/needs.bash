# shellcheck shell=bash disable=SC2154,SC2034,SC2004 # it shares its variables with the recipe and the other parts
# Finds the programs and libraries, and which of their needs this build meets itself.
declare -A needed=() run_paths=() sonames=() libraries=() is_code=()
verbatim=() public=${loader_folders//:/ }

is_library_name() { [[ ${1##*/} == *.so || ${1##*/} == *.so.* || $1 == *.node ]]; }
is_listed() {
    local pattern
    # shellcheck disable=SC2053 # it is a pattern
    for pattern in "${@:2}"; do [[ $1 != $pattern ]] || return 0; done
    return 1
}
field() { sed -n "s/$1/\\1/p" <<<"$facts"; }

inspect() {
    local path=$1 facts magic end
    LC_ALL=C IFS= read -rd '' -n 7 magic <"$root$path" || true
    [[ $magic == $'\x7f'ELF* || $magic$path == '!<arch>'*.a ]] || return 0
    facts=$(readelf -Whld "$root$path" 2>/dev/null) || true
    if [[ ${treatments[$path]-} == data || $path =~ $data_folders || $magic$path == '!<arch>'/usr/share/* ]]; then
        verbatim+=("$path") && return
    elif [ "$magic" = '!<arch>' ]; then
        [[ ${fixed[$path]-} || ${modes[$path]} != 755 ]] || modes[$path]=644
        return
    elif [[ $(field '^ *Machine: *\(.*\)') != "$machine" || ! $facts =~ ELF64.*Type:\ +(EXEC|DYN) ]] ||
        { ((!(8#${modes[$path]} & 0111))) && ! is_library_name "$path"; }; then
        verbatim+=("$path") && return
    fi
    end=$(($(field '^ *Start of section headers: *\([0-9]*\).*') + 64 * $(field '^ *Number of section headers: *\([0-9]*\).*')))
    if [[ ${treatments[$path]-} == unstripped || $(stat -c %s "$root$path") -gt $end ]]; then verbatim+=("$path"); fi
    is_code[$path]=1 needed[$path]=$(field '.*(NEEDED).*\[\(.*\)\]') run_paths[$path]=$(field '.*(R[UN]*PATH).*\[\(.*\)\]')
    sonames[$path]=$(field '.*(SONAME).*\[\(.*\)\]')
    [[ ${sonames[$path]} || ($facts =~ Type:\ +DYN && $facts != *' INTERP '*) ]] || { sonames[$path]='' && return; }
    libraries[$path]=$path
    libraries[${path%/*}/${sonames[$path]:=${path##*/}}]=$path
    if is_library_name "$path" && [[ -z ${fixed[$path]-} && ${modes[$path]} =~ ^(644|755)$ ]]; then modes[$path]=$library_mode; fi
}

inspect_all() {
    local path target steps resolved machine
    machine=$(readelf -h /bin/sh 2>/dev/null | sed -n 's/^ *Machine: *//p')
    for path in "${!holder[@]}"; do
        [[ ${holder[$path]} && ${kind[$path]} == f ]] || continue
        inspect "$path"
        [[ $path != /etc/ld.so.conf.d/* ]] || public+=" $(sed -n 's,/*[[:space:]]*$,,; /^\//p' "$root$path" | tr '\n' ' ')"
    done
    for path in "${!holder[@]}"; do
        target=$path steps=40
        while [[ ${holder[$target]-} && ${kind[$target]} == l ]] && ((steps--)); do resolve "$target" && target=$resolved; done
        [[ $target == "$path" || -z ${sonames[$target]-} ]] || libraries[$path]=$target
    done
}

# Sets `own` to the library of this build that the loader would take for a soname, and `is_public`.
find_own() {
    local folder folders place
    IFS=: read -ra folders <<<"${run_paths[$1]-}"
    own='' is_public=''
    for folder in "${folders[@]}" $public; do
        folder=${folder//\$\{ORIGIN\}/\$ORIGIN} && folder=${folder/#\$ORIGIN/${1%/*}}
        [[ $folder != *.* && $folder != */ ]] || folder=$(realpath -ms "$folder")
        own=${libraries[$folder/$2]-}
        [[ -z $own || " $public " != *" $folder "* ]] || is_public=yes
        [ -z "$own" ] || return 0
    done
    ! compgen -G "/usr/lib/*-linux-gnu/$2" >/dev/null && [ ! -e "/usr/lib64/$2" ] || return 0
    for place in "${!libraries[@]}"; do [ "${place##*/}" != "$2" ] || own=${libraries[$place]}; done
}

offers() {
    local folder
    for folder in $public; do [ "${libraries[$folder/${sonames[$1]-}]-}" != "$1" ] || return 0; done
    return 1
}

# Sets `program` to the interpreter of a script, and `real` to the one that env would start.
read_interpreter() {
    local line words word
    [[ ${kind[$1]} == f && ${treatments[$1]-} != data && ! $1 =~ ^/usr/share/(doc|man|info)/ ]] && ((8#${modes[$1]} & 0111)) || return 1
    LC_ALL=C IFS= read -r -n 256 line <"$root$1" || true
    [[ $line == '#!'* ]] && IFS=$' \t\r' read -ra words <<<"${line:2}" && program=${words[0]-} real=${words[0]-} || return 1
    for word in "${words[@]:1}"; do [[ $real != */env || $word == -* ]] || real=$word; done
    [[ $program == /* ]] && ! is_listed "$program" "${ignored_requires[@]}"
}

finish() {
    settle_leftovers
    compress_documents
    check_scripts
    complete
    inspect_all
    for package in "${packages[@]}"; do
        list "$package"
        write_package
    done
}
