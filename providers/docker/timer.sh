# shellcheck shell=sh
# Usage: timer.sh SECONDS
# The container's main process. It exits once that long has passed since its start, or since the last SIGWINCH.
# That signal does no harm if it comes before the trap is set.

PATH=/usr/bin:/bin
command -v sleep >/dev/null || exit 127
seconds=$1 sleeper=

renew() {
	read -r renewed _ </proc/uptime
	deadline=$((${renewed%.*} + seconds + 1))
}
trap renew WINCH
renew

while read -r now _ </proc/uptime && [ "${now%.*}" -lt "$deadline" ]; do
	# At the process limit the fork fails, which without "command eval" would end this shell.
	kill -0 "$sleeper" || command eval 'sleep $((deadline - ${now%.*})) & sleeper=$!'
	wait "$sleeper"
done 2>/dev/null
exit 0
