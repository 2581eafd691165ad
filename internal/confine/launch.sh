# shellcheck shell=sh
# Usage: launch.sh DIRECTORY TAG ONE_STREAM MODE PROGRAM [ARG...]
# It reports on descriptor 3 that the jail is set up, which tells a failure of bubblewrap from one of the command.
# TAG may be empty. ONE_STREAM is true or false. MODE is one of:
#   plain    become the command
#   session  the same in a new session, so that its "kill 0" does not reach bubblewrap
#   N        stay as the parent of such a session. The jail ends with this script, so after a SIGTERM it waits up
#            to N twentieths of a second for the command's children.

cd -- "$1" 2>/dev/null || {
	echo nodir >&3
	exit 1
}
sandbind_mode=$4 sandbind_left=0
trap 'sandbind_left=$sandbind_mode' TERM
[ -z "$2" ] || sandbind_mark "$2"
echo $$ >&3
exec 3>&- 4<&- 5<&- 6<&-
! $3 || exec 2>&1
shift 4
case $sandbind_mode in
plain) exec "$@" ;;
session) sandbind_enter "$@" ;;
esac

exec 4>&2 2>/dev/null # a shell announces a death by signal there
(
	exec 2>&4 4>&-
	sandbind_enter "$@"
)
code=$?
while [ $((sandbind_left -= 1)) -ge 0 ] && kill -s 0 -- -1; do /bin/sleep 0.05; done
exit $code
