# shellcheck shell=bash
# Usage: relay.sh ADDRESS PORT
# Joins its input and output to a port, after a plus sign, until either end closes.

exec 3<>"/dev/tcp/$1/$2" || exit
printf +
cat <&3 &
cat <&0 >&3 &
wait -n
kill 0
