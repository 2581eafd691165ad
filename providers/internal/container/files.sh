# shellcheck shell=sh
# Functions for the shared files.sh. Docker's archive calls would act as root, and follow links as root.

# send PATH prints a plus sign and then a file, until the input ends: the runtime would go on reading for nobody.
send() {
	[ -f "$1" ] || { describe "$1" >/dev/null && fail 'Not a regular file'; exit 1; }
	[ -r "$1" ] || fail 'Permission denied'
	printf +
	exec 3<&0
	cat "$1" &
	sender=$!
	{ read -r _ <&3 || kill "$sender"; } >/dev/null 2>&1 &
	wait "$sender"
	set -- $?
	kill $! 2>/dev/null
	return "$1"
}

# receive PATH MODE NAME SPARE_NAME stores its input, which ends in NAME if it is whole.
receive() {
	temporary=${1%/*}/$3
	trap 'rm -f "$temporary" 2>/dev/null' EXIT
	[ -d "${1%/*}/" ] || mkdir -p "${1%/*}/" || exit
	(umask 077 && exec cat >"$temporary") || exit
	[ "$(tail -c ${#3} "$temporary")" = "$3" ] || fail 'The upload was cut'
	truncate -s $(($(stat -c %s "$temporary") - ${#3})) "$temporary" && replace "$temporary" "$1" "$2" "$4"
}
