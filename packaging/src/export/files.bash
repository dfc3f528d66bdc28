# shellcheck shell=bash disable=SC2154,SC2034 # the recipe sets root, work, the lists, and each rule's attributes
# Gives each package its files, below $root. A rule's attributes are variables in front of its call.
export LC_ALL=C.UTF-8
declare -A kind=() modes=() owners=() caps_of=() roles=() treatments=() fixed=() holder=() member=() taken=() noarch=()
installed=() packages=()

die() { echo "error: $*" >&2 && exit 1; }
sorted() { [ $# = 0 ] || printf '%s\n' "$@" | LC_ALL=C sort; }

# Prints a regular expression for what matches a pattern, or lies below a match.
covering() {
    local rest=$1 out=^ set='^\[!?\]?[^]]*\]'
    while [ -n "$rest" ]; do
        case $rest in
        '**/'*) out+='(.*/)?' rest=${rest:2} ;;
        '**') out+='.+' rest=${rest:1} ;;
        '*'*) out+='[^/]*' ;;
        '?'*) out+='[^/]' ;;
        '['*) [[ $rest =~ $set ]] && out+=${BASH_REMATCH/#\[!/[^/} rest=${rest:${#BASH_REMATCH}-1} ;;
        [.+^\$\(\)\{\}\|\\]*) out+="\\${rest:0:1}" ;;
        *) out+=${rest:0:1} ;;
        esac
        rest=${rest:1}
    done
    printf '%s' "$out(/|\$)"
}

is_system() { [[ $1 =~ $system_folders ]] || [[ $1 =~ $drop_in_folders && ${1##*/} != *"$project"* ]]; }

# Notes what the commands installed. Whoever builds stands for root.
start() {
    local type bits user group path builder
    mkdir -p "$root" && builder=$(stat -c %U:%G "$root")
    while IFS=$'\t' read -r type bits user group path; do
        [ "$user" != "${builder%:*}" ] || user=root
        [ "$group" != "${builder#*:}" ] || group=root
        installed+=("$path") && kind[$path]=$type modes[$path]=$bits owners[$path]=$user:$group
    done < <(find "$root" -mindepth 1 -printf '%y\t%m\t%u\t%g\t/%P\n')
    while read -r path; do
        caps_of[${path% *}]=${path##* }
    done < <(cd "$root" && PATH=$PATH:/usr/sbin:/sbin getcap -r . 2>/dev/null | sed 's/^\.//; s/ = / /')
}

package() { package=$1 && packages+=("$1") && noarch[$1]=${2-}; }

# Drops from `found` what these patterns cover, and what an exclusion does unless that covers everything.
narrow() {
    local pattern path kept
    for pattern in "$@" - "${excluded[@]}"; do
        [ "$pattern" != - ] || { set -- && continue; }
        pattern=$(covering "$pattern") kept=()
        for path in "${found[@]}"; do [[ $path =~ $pattern ]] || kept+=("$path"); done
        if [ $# != 0 ] || [ ${#kept[@]} != 0 ]; then found=("${kept[@]}"); fi
    done
}

# Gives `found` to the package, with the rule's attributes.
claim() {
    local path owner only_folders=yes
    for path in "${found[@]}"; do [ "${kind[$path]}" = d ] || only_folders=; done
    for path in "${found[@]}"; do
        member[$package$path]=1 owner=${owners[$path]:=root:root}
        if [ "${kind[$path]}" != d ]; then
            [ "${holder[$path]:=$package}" = "$package" ] || die "$path is in both ${holder[$path]} and $package"
            [ "${kind[$path]}" != l ] || continue
            caps_of[$path]=${file_caps:-${caps_of[$path]-}} roles[$path]=${file_role:-${roles[$path]-}}
            treatments[$path]=${file_treatment:-${treatments[$path]-}}
        elif [ -z "${1-}" ] && is_system "$path"; then
            continue
        fi
        owners[$path]=${file_user:-${owner%:*}}:${file_group:-${owner#*:}}
        if [ -n "${file_mode-}" ] && [[ ${kind[$path]} != d || $only_folders ]]; then modes[$path]=$file_mode fixed[$path]=1; fi
    done
}

# take PATTERN [EXCLUDED...]: what the commands installed.
take() {
    local found=() path pattern
    pattern=$(covering "$1")
    for path in "${installed[@]}"; do [[ ! $path =~ $pattern ]] || found+=("$path"); done
    [[ ${#found[@]} != 0 || ${file_optional-} ]] || die "the build installed nothing at $1"
    narrow "${@:2}"
    for path in "${found[@]}"; do taken[$path]=1; done
    claim
}

# Makes room for a new entry of a kind and mode. Fails if an implied rule finds its place taken.
prepare() {
    [[ -z ${file_implied-} || -z ${holder[$3]-} ]] || return 1
    [ "$1${kind[$3]-}" != dd ] || return 0
    mkdir -p "$root${3%/*}" && rm -f "$root$3"
    kind[$3]=$1 modes[$3]=$2 owners[$3]=root:root
}

# copy_from TOP PATH_OR_PATTERN DESTINATION [EXCLUDED...]. A destination that ends in / is a folder to put it in.
copy_from() {
    local top=$1 base=$2 to=$3 pattern=^ found=() type bits inode name path origin fresh=()
    local -A origins=() facts=() first=() hidden=()
    if [ -e "$top/$base" ]; then
        [[ $to != */ || $base == . ]] || to+=${base##*/}
    else
        pattern=$(covering "./$base") base=./${base%%[*?[]*} && base=${base%/*}
    fi
    if [ "$top" = . ] && [ -e .git ] && ! git check-ignore -q "$base"; then
        while IFS= read -rd '' name; do hidden[./$name]=1; done < <(git ls-files -zoi --exclude-standard -- "$base")
    fi
    while IFS=$'\t' read -r type bits inode name; do
        origin=./${base#./}${name:+/$name} && origin=${origin/#.\/.\//./} path=${to%/}${name:+/$name}
        [[ $origin =~ $pattern ]] || continue
        origins[$path]=$origin facts[$path]="$type $bits $inode"
        [ -n "${hidden[$origin]-}" ] || found+=("$path")
        [[ $top != . || -z ${pristine[$origin]-} || ${hidden[$origin]-} ]] || fresh+=("$path")
    done < <(find -H "$top/$base" \( -name .git -o -name .hg -o -name .svn -o -samefile "$work" \) -prune -o -printf '%y\t%m\t%i\t%P\n' 2>/dev/null)
    # What was there before the build comes before what the build added.
    if [ ${#fresh[@]} != 0 ]; then found=("${fresh[@]}"); elif [ ${#found[@]} = 0 ]; then found=("${!origins[@]}"); fi
    [[ ${#found[@]} != 0 || ${file_optional-} ]] || die "there is no $2"
    narrow "${@:4}"
    fresh=("${found[@]}") found=()
    for path in "${fresh[@]}"; do
        read -r type bits inode <<<"${facts[$path]}"
        origin=${origins[$path]}
        if [ "$top" != "$root" ]; then
            bits=$((8#$bits)) && [ "$type" != d ] || bits=$((bits & 0777))
            printf -v bits %o $((bits & 06000 | (bits & 4 ? (bits & 0100 ? 0755 : 0644) : bits & 0755)))
        fi
        prepare "$type" "$bits" "$path" || continue
        found+=("$path")
        if [ "$top" = "$root" ]; then owners[$path]=${owners[${origin#.}]} moved[${origin#.}]=1; fi
        if [ "$type" = d ]; then
            mkdir -p "$root$path"
        elif [ "${first[$inode]:=$path}" != "$path" ]; then
            ln -P "$root${first[$inode]}" "$root$path"
        else
            cp "$([ "$type" = l ] && echo -P || echo -L)" "$top/$origin" "$root$path"
        fi
    done
    claim
}

declare -A pristine=() moved=()
if [ -f "$work/pristine" ]; then while IFS= read -r path; do pristine[$path]=1; done <"$work/pristine"; fi

copy() { copy_from . "$@"; }
move() { copy_from "$root" "${1#/}" "${@:2}"; }

# generated FOLDER PATTERN DESTINATION: what one of cargo's build scripts wrote.
generated() {
    local out
    for out in "$1"/build/*/out; do
        if compgen -G "$out/$2" >/dev/null; then copy_from "$out" "${@:2}" && return; fi
    done
    die "no build script wrote $2"
}

write() { local found=("$1") && if prepare f 644 "$1"; then cat >"$root$1" && claim; fi; }
link() { local found=("$2") && prepare l 777 "$2" && ln -s -- "$1" "$root$2" && claim; }
folder() { local found=("$1") && prepare d 755 "$1" && mkdir -p "$root$1" && claim named; }

# ghost g|G PATH: a file, or a folder, that the package owns and does not hold.
ghost() {
    local found=("$2")
    [ "$1" = g ] && modes[$2]=644 && rm -f "$root$2" || modes[$2]=755
    kind[$2]=$1 owners[$2]=root:root taken[$2]=1
    claim
}

# Sets `resolved` to where the link at a path leads, judged by names alone.
resolve() {
    resolved=$(readlink "$root$1")
    [[ $resolved == /* ]] || resolved=${1%/*}/$resolved
    [[ $resolved != "$root"/* ]] || die "$1 is a link into the build"
    resolved=$(realpath -ms "$resolved")
}

# An empty folder that no rule takes goes into the first package. A file is an error.
settle_leftovers() {
    local path pattern unwanted='^$'
    local -A filled=()
    for pattern in "${excluded[@]}"; do unwanted+="|$(covering "$pattern")"; done
    for path in "${installed[@]}"; do filled[/${path%/*}]=1; done
    for path in "${installed[@]}"; do
        [[ -z ${taken[$path]-}${holder[$path]-}${filled[/$path]-} ]] || continue
        if [ "${kind[$path]}" != d ]; then
            [[ ${moved[$path]-} || $path =~ $unwanted ]] || die "no package takes $path"
            rm "$root$path"
        elif [[ -z ${moved[$path]-} && ! $path =~ $unwanted ]] && ! is_system "$path"; then
            for package in "${packages[@]}"; do [ -z "${member[$package$path]-}" ] || continue 2; done
            member[${packages[0]}$path]=1
        fi
    done
}

is_document() { [[ $1 =~ $documents && ! $1 =~ \.(gz|bz2|xz|zst)$ ]]; }

compress_documents() {
    local path table resolved renamed=()
    for path in "${!holder[@]}"; do
        if [ "${kind[$path]}" = l ] && resolve "$path" && is_document "$resolved" &&
            { [ -n "${holder[$resolved]-}" ] || { is_document "$path" && [ "${kind[$resolved]-}" != d ]; }; }; then
            ln -sfn -- "$(readlink "$root$path").gz" "$root$path"
        fi
        if [[ ${kind[$path]} == [fl] ]] && is_document "$path"; then renamed+=("$path"); fi
    done
    for path in "${renamed[@]}"; do
        if [ "${kind[$path]}" = l ]; then mv -T "$root$path"{,.gz}; else gzip -9n <"$root$path" >"$root$path.gz" && rm "$root$path"; fi
        for table in kind modes owners roles treatments fixed holder; do eval "${table}[\$path.gz]=\${${table}[\$path]-}"; done
        member[${holder[$path]}$path.gz]=1 member[${holder[$path]}$path]='' holder[$path]=''
    done
}

# Adds the folders above each entry, and settles roles. Names of one file whose attributes differ become copies.
complete() {
    local key path parent inode
    local -A first=() seen=()
    for key in "${!member[@]}"; do
        path=/${key#*/} parent=/${key#*/}
        [[ ${member[$key]} && ${kind[$path]} != [gG] ]] || continue
        while parent=${parent%/*} && [ -n "$parent" ]; do
            member[${key%%/*}$parent]=1 kind[$parent]=d
            : "${modes[$parent]:=755}" "${owners[$parent]:=root:root}"
        done
    done
    for path in "${!holder[@]}"; do
        [[ ${holder[$path]} && -z ${roles[$path]-} ]] || continue
        case ${kind[$path]}$path in
        f/etc/*) roles[$path]=config ;;
        ?/usr/share/licenses/*) roles[$path]=license ;;
        esac
    done
    while IFS=$'\t' read -r inode path; do
        key="$inode ${modes[$path]-} ${owners[$path]-} ${caps_of[$path]-}"
        [[ ${roles[$path]-} != *config ]] || key+=$path
        if [ "${seen[$inode]:=$key}" = "$key" ]; then
            continue
        elif [ "${first[$key]:=$path}" = "$path" ]; then
            cp -p "$root$path" "$work/copy" && mv -f "$work/copy" "$root$path"
        else
            ln -f "$root${first[$key]}" "$root$path"
        fi
    done < <(find "$root" -type f -links +1 -printf '%i\t/%P\n')
}

# Sets `paths` to a package's entries, in order.
list() {
    local key
    paths=()
    for key in "${!member[@]}"; do [[ $key != "$1"/* || -z ${member[$key]} ]] || paths+=("/${key#*/}"); done
    mapfile -t paths < <(sorted "${paths[@]}")
}

# The recipe's scripts were written for the units and the like that the manifest names.
check_scripts() {
    local path
    for path in "${!holder[@]}"; do
        [[ ${holder[$path]} && ${kind[$path]} == f && $path =~ $scripted && $'\n'$foreseen$'\n' != *$'\n'"$path"$'\n'* ]] || continue
        die "$path needs scripts that this recipe lacks; add { installed = \"$path\" } to ${holder[$path]} in the manifest, and export again"
    done
}
