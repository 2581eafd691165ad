# shellcheck shell=sh
# shellcheck disable=SC2016 # the inner shells expand them
# Usage: tree.sh ROOT PATH OPERATION [ARGUMENT...]
# Works on the folder PATH, which must be under ROOT once its links are followed. Names come on stdin, each
# ending in NUL. It exits 90 if the path is outside, and 91 if it is missing.
# It starts with no variables but those of cleanShell, in shell.go.

umask 022
# shellcheck disable=SC3045 # every shell that is used has it
ulimit -S -f unlimited 2>/dev/null # a provider's soft limit on a file's size is for commands
entry='%y %m %s %b %n %U %D %i %T@ %C@ %p\0%l\0'

case $2 in /*) folder=$2 ;; *) folder=$1/$2 ;; esac
# The dots keep a newline at the end of a name from being stripped.
root=$(realpath -m -- "$1" && echo .) && folder=$(realpath -m -- "$folder" && echo .) || exit
root=${root%??} folder=${folder%??}
case $folder/ in "${root%/}"/*) ;; *) exit 90 ;; esac

# when_saved STATE_FOLDER COMMAND... runs a command once Python has saved its variables. The first lock asks for that,
# and the save holds the second.
when_saved() {
	state=$1
	shift
	if [ -d "$state/python" ]; then flock -s -w 5 "$state/python" flock -w 60 "$state" "$@"; else "$@"; fi
}

# survey DEPTH prints the user, the longest name and the file system's type, the time and the real path; then the
# mappings that can be written through; and then the tree. "!" marks what cannot be read, and "=" a folder that cannot
# be written to.
survey() {
	[ -e "$folder" ] || exit 91
	when_saved "${folder%/.sandbind}/.sandbind" true 2>/dev/null
	printf '%s %s %s %s\0' "$(id -u)" "$(stat -f -c %l,%T -- "$folder" | tr ' ' _)" "$(date +%s.%N)" "$folder"
	grep -aHs '^[^ ]* .w.s ' /proc/[0-9]*/maps | cut -b -8192 | tr '\n' '\0'
	if [ -d "$folder" ]; then cd "$folder" && folder=. || exit; fi
	exec find "$folder" -maxdepth "$1" -ignore_readdir_race \
		\( -type d ! \( -readable -executable \) -o -type f ! -perm -444 ! -readable \) -printf "!$entry" -prune \
		-o -type d ! -writable -printf "=$entry" -o -printf "$entry"
}

existing() {
	[ -e "$folder" ] || exit 0
	cd "$folder" && exec xargs -0r sh -c 'find "$@" -maxdepth 0 -printf "$0" 2>/dev/null; :' "$entry"
}

checksums() {
	cd "$folder" && exec xargs -0r sh -c 'sha256sum -z "$@" 2>/dev/null; [ $? -le 1 ]' sh
}

# find_guest FOLDER... finds the program that runs the tools, if it has been started in this sandbox.
find_guest() {
	for guest; do guest=$guest/guest && [ -x "$guest" ] && return; done
}

# send COMPRESSION LISTED_AT GUEST_FOLDER... exits 1 if a file changed, and 2 if one could not be read. Where a pause
# could help, it exits 92 if anything has changed since the listing. It reads holes like any other bytes, since
# "tar --sparse" believes a file's count of blocks, and on some file systems an open file reports none.
send() {
	cd "$folder" || exit
	if [ -z "$1" ] || ! command -v gzip >/dev/null; then
		pack
		code=$?
	else
		{ code=$({ { pack; echo $? >&3; } | gzip -1 >&4; } 3>&1) || exit 3; } 4>&1
	fi
	listed_at=$2
	shift 2
	if [ "$code" -le 1 ] && [ -n "$listed_at" ] && find_guest "$@"; then
		[ -z "$(find . -path ./.sandbind -prune -o -newerct "$listed_at" -print -quit 2>/dev/null)" ] || exit 92
	fi
	exit "$code"
}

# pause NAME SECONDS WORKDIR GUEST_FOLDER... stops what the tools have started, or with 0 resumes it. It first waits for the
# lock that a listing needs, which a paused program would keep. It exits 93 if there is no guest.
pause() {
	name=$1 seconds=$2 state=$3/.sandbind
	shift 3
	find_guest "$@" || exit 93
	[ "$seconds" != 0 ] || exec "$guest" pause "$name" 0
	when_saved "$state" "$guest" pause "$name" "$seconds"
}

pack() { tar -c -P -b 128 -f - --format=gnu --numeric-owner --no-recursion --hard-dereference --null -T -; }

# receive STAGE unpacks what shell_write.go writes into a hidden folder, and only then changes the tree.
receive() {
	stage=$1
	mkdir -p "$folder" && cd "$folder" && mkdir -m 700 "$stage" || exit
	trap 'rm -rf "$stage"' EXIT
	tar -x -p -B -b 128 -f - --no-same-owner --warning=no-timestamp -C "$stage" || exit
	# tar takes a stream that is cut between entries for whole.
	[ -e "$stage/end" ] || { echo the stream was cut short >&2 && exit 1; }
	[ ! -e "$stage/sparse" ] || (cd "$stage" && assemble) || exit
	[ ! -e "$stage/unlock" ] || xargs -0 chmod u+rwx <"$stage/unlock" || exit
	[ ! -e "$stage/remove" ] || remove || exit
	[ ! -e "$stage/new" ] || find "$stage/new" -mindepth 1 -maxdepth 1 -exec mv -f -t . {} + || exit
	[ ! -e "$stage/merge" ] || merge || exit
	[ ! -e "$stage/folders" ] || cat "$stage/folders"/* | tar -x -p -f - --no-same-owner --warning=no-timestamp || exit
	find . -maxdepth 1 -regextype posix-basic -regex '\./\.sandbind-[0-9a-f]\{16\}' -cmin +1440 -exec rm -rf {} + 2>/dev/null
	echo received
}

assemble() {
	[ ! -e extents ] || xargs -0 -n 3 sh -c 'dd if="$0" of="$2" bs=4096 seek="$1" conv=sparse,notrunc status=none && rm "$0"' <extents || exit
	xargs -0 -n 4 sh -c 'truncate -s "$0" "$3" && touch -d "$2" "$3" && chmod "$1" "$3"' <sparse
}

remove() {
	xargs -0 rm -rf <"$stage/remove" 2>/dev/null && return
	xargs -0 sh -c 'find "$@" -type d ! -perm -700 -exec chmod u+rwx {} \; 2>/dev/null; rm -rf "$@"' sh <"$stage/remove"
}

# A link takes a file's place at one stroke, and one cp makes them all. Another mount can only be copied to. There
# tar finds the holes by reading, which it does not do for a file that reports no blocks.
merge() {
	cp -RPlf "$stage/merge/." . 2>/dev/null && return
	find "$stage/merge" ! -type d -printf '%b ./%P\0' >"$stage/blocks" || exit
	grep -z '^0 ' "$stage/blocks" | copy_across || exit
	grep -zv '^0 ' "$stage/blocks" | copy_across --sparse --hole-detection=raw
}

copy_across() {
	cut -z -d ' ' -f 2- | tar -c -f - --format=posix "$@" -C "$stage/merge" --null -T - |
		tar -x -p -f - --no-same-owner --warning=no-timestamp
}

discard() { cd "$folder" && rm -rf "$1"; }

shift 2
"$@"
