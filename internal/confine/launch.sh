# shellcheck shell=sh
# Usage: launch.sh DIRECTORY TAG ONE_STREAM CHILD_TICKS GRACE PROGRAM [ARG...]
# It reports on descriptor 3 that the jail is set up, which tells a failure of bubblewrap from one of the command.
# TAG may be empty. ONE_STREAM is true or false.
# If CHILD_TICKS is 0 it becomes the command. Otherwise it is the jail's first process, with which the jail ends. It
# then waits for the command's children for CHILD_TICKS twentieths of a second, or after a SIGTERM for GRACE.

cd -- "$1" 2>/dev/null || {
	echo nodir >&3
	exit 1
}
sandbind_left=$4 sandbind_grace=$5
trap 'sandbind_left=$sandbind_grace' TERM
[ -z "$2" ] || sandbind_mark "$2"
echo $$ >&3
exec 3>&- 4<&- 5<&- 6<&-
! $3 || exec 2>&1
shift 5
[ "$sandbind_left" != 0 ] || exec "$@"

exec 4>&2 2>/dev/null # a shell announces a death by signal there
(
	exec 2>&4 4>&-
	sandbind_enter "$@"
)
code=$?
while [ $((sandbind_left -= 1)) -ge 0 ] && kill -s 0 -- -1; do /bin/sleep 0.05; done
exit $code
