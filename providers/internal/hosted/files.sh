# shellcheck shell=sh
# Usage: files.sh FUNCTION [ARG...]
# The file calls that a daemon lacks or gets wrong. Paths are absolute.

export PATH="/usr/bin:/bin:$PATH" LC_ALL=C
unset LD_LIBRARY_PATH LD_PRELOAD

fail() {
	echo "$1" >&2
	exit 1
}

# replace UPLOAD PATH MODE SPARE_NAME gives an upload its mode and its name, or that of the file which PATH links to.
replace() {
	upload=$1 temporary=$1 target=$2 links=0
	trap 'rm -f "$upload" "$temporary" 2>/dev/null' EXIT
	while [ -L "$target" ]; do
		[ $((links += 1)) -le 40 ] || fail 'Too many levels of symbolic links'
		link=$(readlink "$target" && echo .) || exit # the dot keeps a newline at the end of the name
		case $link in
		/*) target=${link%??} ;;
		*) target=${target%/*}/${link%??} ;;
		esac
	done
	[ ! -e "$target" ] || [ -f "$target" ] || fail 'Not a regular file'
	if [ $links -gt 0 ]; then
		# The target may be on another file system, and a move there is not atomic.
		temporary=${target%/*}/$4
		mkdir -p "${target%/*}/" && mv "$upload" "$temporary" || exit
	fi
	chmod "$3" "$temporary" && mv -f "$temporary" "$target" && trap - EXIT
}

# remove PATH removes a tree, and opens its read-only folders if it must.
remove() {
	rm -rf "$1" 2>/dev/null && return
	find "$1" -type d ! -perm -700 -exec chmod u+rwx {} \; 2>/dev/null
	rm -rf "$1"
}

make_folder() { mkdir -p "$1"; }

# describe PATH prints what list would, for an entry with the name "file".
describe() { stat -L -c '%f %s %y ./file/' "$1"; }

# list FOLDER prints "MODE SIZE TIME ./NAME/" for each entry. No name holds a slash. An entry may go meanwhile.
list() {
	cd "$1" 2>/dev/null || { ls -d "$1/." >/dev/null; exit 1; } # cd does not say why
	[ -r . ] || fail 'Permission denied'
	command -v stat >/dev/null || fail 'stat is missing'
	{ complaint=$(find . -mindepth 1 -maxdepth 1 -exec stat -c '%f %s %y %n/' {} + 2>&1 >&3) && return; } 3>&1
	if printf '%s\n' "$complaint" | grep -qv 'No such file or directory$'; then fail "$complaint"; fi
}

"$@"
