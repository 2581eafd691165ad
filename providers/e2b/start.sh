# shellcheck shell=sh
# shellcheck disable=SC2317 # launch.sh calls the functions
# Usage: start.sh INPUT_FILE ARGS_OF_SANDBIND_LAUNCH...
# INPUT_FILE is empty, unless the daemon is too old to close a command's stdin.

sandbind_feed() { exec cat; }
sandbind_relay() { exec cat; }

trap : HUP INT TERM
if [ -n "$1" ]; then
	exec <"$1"
	/bin/rm -f "$1"
fi
shift
sandbind_launch "$@"
exit 251 # tells that the marks were due
