# shellcheck shell=bash
# Usage: relay.sh ADDRESS PORT
# Joins its input and output to a port, after a plus sign, until either end closes.

# Where IPv6 is turned off, a server that listens on both kinds of address has only the other.
exec 3<>"/dev/tcp/$1/$2" || { [ "$1" = ::1 ] && exec 3<>"/dev/tcp/127.0.0.1/$2"; } || exit
printf +
cat <&3 &
cat <&0 >&3 &
wait -n
kill 0
