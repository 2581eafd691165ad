# shellcheck shell=bash
# Usage: relay.sh PORT
# Joins its input and output to a port, after a plus sign. When the server closes, dd tells on stderr how many
# bytes it passed on. The relay stays until its input ends, or the engine could drop the last of them.

export PATH=/usr/bin:/bin LC_ALL=C
for group in /sys/fs/cgroup /sys/fs/cgroup/pids; do
	if [ -r "$group/pids.max" ] && read -r most <"$group/pids.max" && read -r used <"$group/pids.current" &&
		[ "$most" != max ] && [ $((used * 4)) -gt $((most * 3)) ]; then
		echo no room >&2
		exit 1
	fi
done
exec 3<>"/dev/tcp/localhost/$1" || exit
printf +
dd bs=65536 <&3 &
cat >&3 2>/dev/null || cat >/dev/null
kill $! 2>/dev/null
