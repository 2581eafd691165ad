# shellcheck shell=sh
# Usage: main.sh IDLE_SECONDS DISK_KIB UID GID MOUNT_LINES
# The container's main process, whose end stops the container. It exits with
#   0    once IDLE_SECONDS have passed since its start or the last SIGWINCH, which does no harm before the trap is set
#   28   when the sandbox's files grow past DISK_KIB, unless that is 0
#   138  when the process limit has kept it from looking at them for 10 s

PATH=/usr/bin:/bin
seconds=$1 sleeper=''
for program in sleep du stat sort sed rm; do
	command -v $program >/dev/null || exit 127
done

read_clock() {
	read -r now _ </proc/uptime
	now=${now%.*}
}

renew() {
	read -r renewed _ </proc/uptime
	deadline=$((${renewed%.*} + seconds + 1))
}

trap renew WINCH
renew

while read_clock && [ "$now" -lt "$deadline" ]; do
	pause=$((deadline - now))
	[ "$2" -eq 0 ] || watch_disk
	[ "$pause" -le $((deadline - now)) ] || pause=$((deadline - now))
	kill -0 "$sleeper" || command eval 'sleep $pause & sleeper=$!'
	wait "$sleeper"
done 2>/dev/null
exit 0
