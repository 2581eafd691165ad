# shellcheck shell=sh
# shellcheck disable=SC2154 # spool.sh sets sandbind_spool
# Usage: tend.sh FUNCTION TAG [ARG...]
# What the adapter asks about a command that start.sh runs. Each function may be repeated.

export PATH="/usr/bin:/bin:$PATH" LC_ALL=C
unset LD_LIBRARY_PATH LD_PRELOAD
trap '' HUP INT TERM
umask 077
function=$1 tag=$2
shift 2

# status FILE... removes the pieces that have been read, and reports the launcher's state and the other pieces.
status() {
	if ! sandbind_find_spool "$tag" || ! read -r launcher <"$sandbind_spool.pid"; then
		echo "$tag absent"
		return
	fi
	true >"$sandbind_spool.watched"
	[ $# -eq 0 ] || { rm -f "$@" && sleep 0.03; } # the command goes on meanwhile
	state=exited
	! kill -s 0 "$launcher" || state=running
	[ ! -e "$sandbind_spool.full" ] || state=full
	[ ! -e "$sandbind_spool.killed" ] || state=killed
	[ ! -e "$sandbind_spool.cut" ] || state='cut'
	# shellcheck disable=SC2046 # the pieces are joined into one line
	echo "$tag" $state "$sandbind_spool" $(stat -c %n=%s "$sandbind_spool".[12].*)
} 2>/dev/null

# locate waits up to a second for the spool, and reports it. An upload keeps the mode of a file that is there.
locate() {
	tries=0
	while ! sandbind_find_spool "$tag" && [ $((tries += 1)) -lt 50 ]; do sleep 0.02; done
	[ ! -e "$sandbind_spool.pid" ] || true >"$sandbind_spool.upload.0"
	status "$@"
}

taken() { [ ! -e "$sandbind_spool.in.$1" ] || [ -e "$sandbind_spool.unread" ]; }

# hand_over N gives the uploaded piece of input its name, and waits until the command has taken the one before.
hand_over() {
	if sandbind_find_spool "$tag"; then
		true >>"$sandbind_spool.upload.$(($1 + 1))"
		[ ! -e "$sandbind_spool.upload.$1" ] || mv "$sandbind_spool.upload.$1" "$sandbind_spool.in.$1" || return
		sandbind_await taken $(($1 - 1)) && [ ! -e "$sandbind_spool.unread" ] && echo "$tag reading" && return
	fi
	echo "$tag ended"
}

# end_input lets the launcher of a command that is dead exit.
end_input() { ! sandbind_find_spool "$tag" || true >"$sandbind_spool.unread"; }

# forbid keeps a command that has not started from ever doing so.
forbid() {
	sandbind_find_spool "$tag" || true >"/dev/shm/.sandbind-cancelled-$tag" || true >"/tmp/.sandbind-cancelled-$tag"
}

remove() { rm -f "/dev/shm/.sandbind-$tag".* "/tmp/.sandbind-$tag".*; }

"$function" "$@"
