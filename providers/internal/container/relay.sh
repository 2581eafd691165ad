# shellcheck shell=bash
# Usage: relay.sh PORT
# Joins its input and output to a port, after a plus sign. When the server closes, dd tells on stderr how many
# bytes it passed on. The relay stays until its input ends, or the runtime could drop the last of them.

export PATH=/usr/bin:/bin LC_ALL=C
for group in /sys/fs/cgroup /sys/fs/cgroup/pids; do
	if [ -r "$group/pids.max" ] && read -r most <"$group/pids.max" && read -r used <"$group/pids.current" &&
		[ "$most" != max ] && [ $((used * 4)) -gt $((most * 3)) ]; then
		echo no room >&2
		exit 1
	fi
done
# Under gVisor the limit is the user's. Threads count too, and are not listed.
processes=(/proc/[0-9]*)
most=$(ulimit -u)
if [ "$most" != unlimited ] && [ $((${#processes[@]} * 2)) -gt "$most" ]; then
	echo no room >&2
	exit 1
fi
exec 3<>"/dev/tcp/localhost/$1" || exit
printf +
dd bs=65536 <&3 &
cat >&3 2>/dev/null || cat >/dev/null
kill $! 2>/dev/null
