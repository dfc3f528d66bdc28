# shellcheck shell=bash disable=SC2154,SC2034 # it shares its variables with the recipe and the other parts
# Writes each package's list of files, and for each file what rpm's generators are to print.

pin() {
    local arch=$isa
    [ -z "${noarch[$1]}${noarch[$package]}" ] || arch=
    [ "$1" = "$package" ] || echo "$1$arch = $version"
}

note() { [ -z "$3" ] || { mkdir -p "$work/$1${2%/*}" && echo "$3" >"$work/$1$2"; }; }

requirements() {
    local line soname own is_public program real
    if [ -n "${is_code[$1]-}" ]; then
        while read -r line; do
            soname=${line%%(*} && [ "$soname" != rtld ] || soname=$line
            ! is_listed "$soname" "${ignored_requires[@]}" || continue
            find_own "$1" "$soname"
            if [ -z "$own" ] || { [ -n "$is_public" ] && ! is_listed "$soname" "${ignored_provides[@]}"; }; then
                echo "$line"
            else
                pin "${holder[$own]}"
            fi
        done < <("$elfdeps" --requires "$root$1")
    elif [[ ${kind[$1]} == l && ${libraries[$1]-} ]]; then
        pin "${holder[${libraries[$1]}]}"
    elif read_interpreter "$1"; then
        echo "$program"
    fi
}

write_package() {
    local path line name bits
    for path in "${paths[@]}"; do
        printf -v bits %04o $((8#${modes[$path]}))
        case ${kind[$path]}${roles[$path]-} in
        d*) ! is_system "$path" || continue && line=%dir ;;
        G*) line='%ghost %dir' ;;
        ?config) line='%config(noreplace)' ;;
        ?replaced-config) line=%config ;;
        ?doc | ?license) line=%${roles[$path]} ;;
        *) line= ;;
        esac
        case ${kind[$path]} in
        g) line+=' %ghost' ;;
        l) bits=- ;;
        f) chmod "u+rw,u$( ((8#$bits & 0111)) && echo + || echo -)x" "$root$path" ;;
        esac
        [ -z "${caps_of[$path]-}" ] || line+=" %caps(${caps_of[$path]})"
        # No spelling of these characters suits every rpm, so a wildcard stands for each.
        name=$path
        [[ $name != *[]%\"\'\\\{\}*?[]* ]] || name=${name//[] %\"\'\\\{\}*?[]/[![:alnum:]._+-]}
        # Below a wildcard, rpm finds a dangling link only by another wildcard.
        if [[ ${kind[$path]} == l && $name != "$path" && $name =~ ^(.*/[^/[]*)([a-zA-Z0-9])([^/[]*)$ ]]; then
            name="${BASH_REMATCH[1]}[${BASH_REMATCH[2]}]${BASH_REMATCH[3]}"
        fi
        echo "%attr($bits,${owners[$path]/:/,}) $line \"$name\""
        [[ ${kind[$path]} == [fl] ]] || continue
        note requires "$path" "$(requirements "$path")"
        if offers "$path" && ! is_listed "${sonames[$path]}" "${ignored_provides[@]}"; then
            note provides "$path" "$("$elfdeps" --provides "$root$path")"
        fi
    done >"$work/$package.files"
}

# rpm strips what it finds after this section, so what must stay whole is away until then.
protect() {
    local number
    for number in "${!verbatim[@]}"; do mv "$root${verbatim[number]}" "$work/whole-$number"; done
    trap 'for number in "${!verbatim[@]}"; do mv "$work/whole-$number" "$root${verbatim[number]}"; done' EXIT
}
