# shellcheck shell=bash
# Usage: relay.sh PORT
# Joins its input and output to a port, after a plus sign. When the server closes, dd tells on stderr how many
# bytes it passed on. The relay stays until its input ends, or the engine could drop the last of them.

export PATH=/usr/bin:/bin LC_ALL=C
exec 3<>"/dev/tcp/localhost/$1" || exit
printf +
dd bs=65536 <&3 &
cat >&3 2>/dev/null || cat >/dev/null
kill $! 2>/dev/null
