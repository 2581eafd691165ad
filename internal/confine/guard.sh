# shellcheck shell=sh
# Usage: guard.sh STOP_SCRIPT TAG PRESENT ABSENT_1 ABSENT_2 PROGRAM [ARG...]
# Runs a detached command, outside its jail, and ends it and its descendants once the first path has gone or either
# of the others exists. It keeps descriptor 7 open until they are dead.

stop_script=$1 tag=$2 present=$3 absent_1=$4 absent_2=$5
shift 5

stop() { /bin/sh -c "$stop_script" sh "$tag" 0 false </dev/null >/dev/null 2>&1; }

watch() {
	exec </dev/null >/dev/null 2>&1 3>&- 4<&- 7<&-
	while [ -d /proc/$$ ]; do
		if [ ! -e "$present" ] || [ -e "$absent_1" ] || [ -e "$absent_2" ]; then stop; fi
		/bin/sleep 0.2
	done
}

watch &
"$@" 7<&-
exec 3>&- 2>/dev/null
kill $!
stop
