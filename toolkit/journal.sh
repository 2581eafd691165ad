# shellcheck shell=sh
# shellcheck disable=SC2317 # the host names a function
# Usage: FOLDER WORKSPACE CALL FUNCTION [ARG...]
# The tools' journal, a stored format. FOLDER has
#   call.NAME/     a call that has been tried: began, as old as the first try; and result, once there is one
#   yielded.NAME   a command whose end the model has yet to hear of: its handle, and how much output it has heard
#   editing/       there while a file is being edited
#   restarted      there while the model has yet to hear that the services were started again
#   told           what the model has heard of where its files came from, and of the last halt and reset

export PATH="/usr/bin:/bin:$PATH" LC_ALL=C QUOTING_STYLE=literal
unset LD_LIBRARY_PATH LD_PRELOAD
folder=$1 workspace=$2 call=$1/call.$3
shift 3

# open PATIENCE waits so many tenths of a second for the result of an earlier try, which may still be at work.
open() {
	[ -d "$folder" ] || mkdir -m 700 "$folder"
	if mkdir "$call"; then
		true >"$call/began"
	elif [ -d "$call" ]; then
		echo tried
		tenths=$1
		while [ ! -e "$call/result" ] && [ $((tenths -= 1)) -ge 0 ]; do sleep 0.1; done
	else
		echo unwritable
	fi
	read -r token <"$folder/told" && echo "told $token"
	[ -e "$folder/restarted" ] && echo restarted
	command -v bash >/dev/null && echo bash
	for service in "$workspace"/.sandbind/services/*.json; do [ -e "$service" ] && echo services && break; done
	for yielded in "$folder"/yielded.*; do read -r state <"$yielded" && echo "yielded $state"; done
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

# close TOLD KEEP [NAME STATE]... keeps stdin as the result if KEEP is true, and notes each yielded command's state.
close() {
	echo "$1" >"$folder/told"
	[ ! -e "$folder/restarted" ] || rm -f "$folder/restarted"
	if $2; then keep result; elif [ ! -e "$call/script" ] && [ ! -e "$call/output.txt" ]; then rm -rf "$call"; fi
	shift 2
	while [ $# -gt 0 ]; do
		if [ -n "$2" ]; then echo "$2" >"$folder/yielded.$1"; else rm -f "$folder/yielded.$1"; fi
		shift 2
	done
	cd "$folder" && set -- call.* || return
	# shellcheck disable=SC2012 # the names are plain
	[ $# -le 144 ] || ls -td call.* | tail -n +129 | xargs rm -rf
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
