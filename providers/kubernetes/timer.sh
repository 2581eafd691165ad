# shellcheck shell=sh
# Usage: timer.sh IDLE_SECONDS
# Exits once IDLE_SECONDS have passed since its start or the last SIGWINCH, which does no harm before the trap is set.

PATH=/usr/bin:/bin
seconds=$1 sleeper=''
command -v sleep >/dev/null || exit 127

renew() {
	read -r renewed _ </proc/uptime
	deadline=$((${renewed%.*} + seconds + 1))
}

trap exit TERM
trap renew WINCH
renew
while read -r now _ </proc/uptime && [ "${now%.*}" -lt "$deadline" ]; do
	kill -0 "$sleeper" || command eval 'sleep $((deadline - ${now%.*})) & sleeper=$!'
	wait "$sleeper"
done 2>/dev/null
exit 0
