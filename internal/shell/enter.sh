# shellcheck shell=sh

# sandbind_mark TAG marks this process and all its descendants, for stop.sh. Linux no longer enforces the limit
# on file locks, and it is inherited where variables and sessions are not. Shells differ in its letter.
# shellcheck disable=SC3045
sandbind_mark() {
	export SANDBIND_COMMAND="$1"
	{ ulimit -S -x "$1" || ulimit -S -w "$1"; } 2>/dev/null
}

# sandbind_enter PROGRAM [ARG...] becomes the program, in a session of its own if setsid is there.
# A program that is missing is left to the shell, for its message.
sandbind_enter() {
	if command -v -- "$1" >/dev/null; then
		for sandbind_setsid in /usr/bin/setsid /bin/setsid; do
			[ ! -x "$sandbind_setsid" ] || exec "$sandbind_setsid" -- "$@"
		done
	fi
	exec "$@"
}
