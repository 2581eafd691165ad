# shellcheck shell=sh
# Usage: stop.sh TAG GRACE USE_SUDO
# Ends a command's processes, and fails if some may be left. GRACE is in hundredths of a second, and USE_SUDO is true or false.

export PATH="/usr/bin:/bin:$PATH" LC_ALL=C
unset LD_LIBRARY_PATH LD_PRELOAD
tag=$1 grace=$2 use_sudo=$3
sessions=' '

has() {
	case $1 in *"$2"*) return 0 ;; esac
	return 1
}

# belongs tells whether the process in $pid, $parent and $session is the command's. sudo clears both marks,
# so descent and sessions count too. The launcher's child that leads a session is the command itself.
belongs() {
	has "$marked" "/$pid/" || has "$found" " $parent " || has "$sessions" " $session " ||
		{ [ "$pid" = "$session" ] && has "$launchers" "/$parent/"; }
}

# search [launcher] sets $found to the command's processes, or with the argument also its launcher's, and fails if
# none is alive. $sessions lasts between searches, for the members of a session whose leader has died.
search() {
	marked=$(grep -ls -e "^Max file locks  *$tag " -e "SANDBIND_COMMAND=$tag" \
		-e "^Max resident set  *$(((tag % 1000000000000 + 1000000000000) * 1024)) " /proc/[0-9]*/limits /proc/[0-9]*/environ)
	launchers=$(grep -ls "sandbind-launcher[-]$tag" /proc/[0-9]*/cmdline)
	[ $# -eq 0 ] || marked=$marked$launchers
	table=$(grep -aHs ') ' /proc/[0-9]*/stat |
		sed -n 's|^/proc/\([0-9]*\)/.*) \(.\) \([0-9]*\) [0-9]* \([0-9]*\) .* .* .* .*|\1:\3/\4=\2|p')
	[ -n "$table" ] || exit 1 # the process limit keeps grep or sed from starting
	found=' ' inhabited=' ' alive=false grew=true
	while $grew; do
		grew=false
		for row in $table; do
			pid=${row%:*} parent=${row#*:} session=${row#*/}
			parent=${parent%/*} session=${session%=*}
			if ! has "$found" " $pid " && belongs; then
				found="$found$pid " grew=true
				[ "${row#*=}" = Z ] || alive=true
				[ "$pid" != "$session" ] || sessions="$sessions$pid "
				! has "$sessions" " $session " || has "$inhabited" " $session " || inhabited="$inhabited$session "
			fi
		done
	done
	sessions=$inhabited
	$alive
}

# shellcheck disable=SC2086 # the lists are split on purpose
send() {
	kill -s "$1" $found && return
	forbidden=
	for pid in $found; do
		kill -s 0 "$pid" || [ ! -e "/proc/$pid" ] || forbidden="$forbidden $pid"
	done
	# shellcheck disable=SC2016
	[ -z "$forbidden" ] || ! $use_sudo || sudo -n /bin/sh -c 'kill -s "$@"' sh "$1" $forbidden
} 2>/dev/null

# kill_all [launcher] repeats, because a process can fork between being found and being killed. A signal to a
# whole group leaves no such gap. All are stopped first, or a shell might see its child die, say so, and go on.
kill_all() {
	rounds=0
	while search "$@" && [ $((rounds += 1)) -le 50 ]; do
		send STOP
		for session in $sessions; do kill -s KILL -- "-$session" 2>/dev/null; done
		send KILL
	done
	[ $rounds -le 50 ]
}

read_clock() {
	read -r now _ </proc/uptime
	now=$((${now%.*} * 100 + 1${now#*.} - 100))
}

# await_command gives a launcher that has only just started a moment to start the command.
await_command() {
	rounds=0
	until search; do
		[ -n "$launchers" ] && [ $((rounds += 1)) -le 5 ] && sleep 0.05 || return
	done
}

if [ "$grace" -gt 0 ] && await_command; then
	# All get it at once, or a shell might see its child die, and run its next line.
	for signal in STOP TERM CONT; do send $signal; done
	read_clock
	deadline=$((now + grace))
	while search && read_clock && [ "$now" -lt "$deadline" ]; do sleep 0.1; done
fi
kill_all
# The launcher goes last, or the command could take the end of its input for a true one.
[ "$grace" -gt 0 ] || kill_all launcher
