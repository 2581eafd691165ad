# shellcheck shell=sh
# shellcheck disable=SC2317 # the host names a function
# Usage: FOLDER WORKSPACE CALL FUNCTION [ARG...]
# The tools' journal. FOLDER has
#   call.NAME/     a call that has been tried: began, as old as the first try; and result, once there is one
#   id.ID          a digest of the last call that had this ID of the model's, and that call's name
#   notice.NAME    a notice, in base64, that the model has yet to hear
#   yielded.NAME   a command whose end the model has yet to hear of: its handle, and how much output it has heard
#   editing/       there while a file is being edited
#   restarted      there while the model has yet to hear that the services were started again
#   told           what the model has heard of where its files came from, of the last halt and reset, and of broken services

export PATH="/usr/bin:/bin:$PATH" LC_ALL=C QUOTING_STYLE=literal
unset LD_LIBRARY_PATH LD_PRELOAD
folder=$1 workspace=$2 call=$1/call.$3
shift 3

# find_name ID CONTENT takes the name of the last call with this ID, if that had the same content. Otherwise the ID
# becomes this call's.
find_name() {
	flock -w 5 3
	if read -r content earlier <"$folder/id.$1" && [ "$content" = "$2" ] && [ -d "$folder/call.$earlier" ]; then
		call=$folder/call.$earlier
	else
		mkdir -p "$call" && true >"$call/began" && echo "$2 ${call##*.}" >"$folder/id.$1"
	fi
} 3<"$folder"

# open ID CONTENT PATIENCE waits so many tenths of a second for the result of an earlier try, which may still be at work.
open() {
	[ -d "$folder" ] || mkdir -m 700 "$folder"
	own=$call tenths=$3
	if [ -n "$1" ]; then find_name "$1" "$2"; else mkdir -p "$call" && true >"$call/began"; fi || echo unwritable
	echo "name ${call##*.}"
	while [ "$call" != "$own" ] && [ ! -e "$call/result" ] && [ $((tenths -= 1)) -ge 0 ]; do sleep 0.1; done
	read -r token <"$folder/told" && echo "told $token"
	[ -e "$folder/restarted" ] && echo restarted
	command -v bash >/dev/null && echo bash
	for service in "$workspace"/.sandbind/services/*.json; do [ -e "$service" ] && echo services && break; done
	for yielded in "$folder"/yielded.*; do read -r state <"$yielded" && echo "yielded $state"; done
	count=0
	for notice in "$folder"/notice.*; do
		[ -f "$notice" ] && [ $((count += 1)) -le 16 ] && echo "notice ${notice##*.} $(head -c 8192 "$notice")"
	done
	[ -e "$call/result" ] && echo result && cat "$call/result"
}

# changes STAMP [PATH_TO_SKIP...] prints the size and path of each file that has changed since, ending in NUL.
changes() {
	stamp=$folder/$1
	shift
	for skipped in "$@"; do set -- "$@" -o -path "./$skipped" && shift; done
	[ -e "$stamp" ] || stamp=$call/began
	cd "$workspace" && find . -ignore_readdir_race \( -name .sandbind -o -name .git -o -name node_modules -o -name __pycache__ \
		-o -name .venv -o -path ./.cache -o -path ./.local -o -path ./.config -o -path ./.npm "$@" \) -prune \
		-o -type f -cnewer "$stamp" -printf '%s %P\0' | head -z -n 101
}

# close TOLD KEEP [FILE LINE]... keeps stdin as the result if KEEP is true. It writes each file, or with no line removes it.
close() {
	echo "$1" >"$folder/told"
	[ ! -e "$folder/restarted" ] || rm -f "$folder/restarted"
	if $2; then keep result; elif [ ! -e "$call/script" ] && [ ! -e "$call/output.txt" ]; then rm -rf "$call"; fi
	shift 2
	while [ $# -gt 0 ]; do
		if [ -n "$2" ]; then echo "$2" >"$folder/$1"; else rm -f "$folder/$1"; fi
		shift 2
	done
	cd "$folder" || return
	keep_latest 128 call.*
	keep_latest 512 id.*
}

# keep_latest COUNT FILE... removes the older ones, some at a time.
keep_latest() {
	count=$1
	shift
	# shellcheck disable=SC2012 # the names are plain
	[ $# -le $((count + 16)) ] || ls -td "$@" | tail -n "+$((count + 1))" | xargs rm -rf
}

# forget ID drops what is remembered under an ID of the model's.
forget() { rm -f "$folder/id.$1"; }

# notify NAME TEXT keeps a notice, and says so.
notify() {
	[ -d "$folder" ] || mkdir -m 700 "$folder"
	echo "$2" >"$folder/new.$1" && mv "$folder/new.$1" "$folder/notice.$1" && echo kept
}

# lock takes over one that has been held for 30 s, whose host has died.
lock() {
	tries=0
	until mkdir "$folder/editing"; do
		[ -d "$folder" ] && [ $((tries += 1)) -le 1000 ] || return
		find "$folder/editing" -maxdepth 0 -mmin +0.5 -delete
		sleep 0.05
	done
}

unlock() { rmdir "$folder/editing"; }

note_restart() { true >"$folder/restarted"; }

# keep NAME stores stdin as a file of the call's, and prints its path.
keep() { new=$(mktemp "$call/new.XXXXXX") && cat >"$new" && mv "$new" "$call/$1" && echo "$call/$1"; }

# join_output FOLDER gathers a process's output into one file, and prints its path.
join_output() { cat "$1"/out.* | keep output.txt; }

exec 2>/dev/null
"$@"
exit 0
