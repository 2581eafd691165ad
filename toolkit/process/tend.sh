# shellcheck shell=sh
# shellcheck disable=SC2154,SC2317 # table.sh sets the variables, and the host names a function
# Usage: TABLE_ARGS... RUN FUNCTION [ARG...]
# What the host asks of the table. RUN, unless it is empty, must be the named process's. Each line of the answer
# starts with a word: process, service, answer, error, listening, or output, which the bytes follow.

sb_wanted_run=$1
shift

fail() {
	echo "error $*"
	exit 0
}

# pause N waits briefly the first few times, and then longer.
pause() { if [ "$1" -lt 5 ]; then sleep 0.01; elif [ "$1" -lt 25 ]; then sleep 0.05; else sleep 0.25; fi; }

# examine sets $state, $code, $ended and $sb_end, and fails if there is no such process.
examine() {
	read -r run digest info <"$sb_dir/info" || return
	read -r state code ended sb_end <"$sb_dir/exit" && return
	if sb_is_supervised; then
		state=running
		[ ! -e "$sb_dir/waiting" ] || state=restarting
	else
		read -r state code ended sb_end <"$sb_dir/exit" && return
		state=lost
	fi
	code=-1 ended=0
	sb_measure
}

is_live() { [ "$state" = running ] || [ "$state" = restarting ]; }

describe() {
	examine || return
	last=- crashes=0
	if is_live && read -r times crashed recovered <"$sb_dir/crashes" && [ "$(date +%s)" -lt "$recovered" ]; then
		crashes=$times code=$crashed last=+$(cat "$sb_dir"/out.* | tail -c 2048 | base64 | tr -d '\n')
	fi
	echo "process $sb_name $run $digest $state $code $ended $((sb_end - sb_zero)) ${crashes:-0} $last $info"
}

# describe_declaration gives no text for one that is larger than any of ours. Large ones share a room, so that
# they cannot crowd out the rest of the answer.
room=2000000
describe_declaration() {
	[ -f "$sb_declaration" ] || return 0
	text=$(head -c 100000 "$sb_declaration" | base64 | tr -d '\n')
	if [ ${#text} -gt 130000 ] || { [ ${#text} -gt 8000 ] && [ $((room -= ${#text})) -lt 0 ]; }; then text=large; fi
	printf 'service %s %s\n' "$sb_name" "$text"
}

get() { describe || describe_declaration; }

has_plain_name() { case $sb_name in *[!A-Za-z0-9._-]*) return 1 ;; esac }

# list stops at 256 of each, since anything in the sandbox can add to them.
list() {
	count=0
	for path in "$sb_table"/*; do
		[ $((count += 1)) -le 256 ] || break
		sb_select "${path##*/}"
		has_plain_name && describe
	done
	count=0
	for path in "$sb_services"/*.json; do
		[ $((count += 1)) -le 256 ] || break
		path=${path##*/}
		sb_select "${path%.json}"
		has_plain_name && describe_declaration
	done
}

# start RUN [TAG PROGRAM...] waits for a supervisor's answer. Given a program, it first starts that as the supervisor,
# with a mark of its own and no parent, so that cancelling this command does not end it. The second setsid forks.
start() {
	for sb_program in flock setsid mkfifo dd base64; do command -v "$sb_program" >/dev/null || fail missing "$sb_program"; done
	[ -d "$sb_table" ] || mkdir -m 700 "$sb_table"
	true >>"$sb_table/.gate" || fail unwritable
	sb_run=$1
	[ $# -eq 1 ] || (
		sb_setsid=$(command -v setsid)
		sb_restore_paths
		sandbind_mark "$2"
		shift 2
		exec "$sb_setsid" "$sb_setsid" "$@" </dev/null >/dev/null 2>&1
	)
	tries=0
	while [ $((tries += 1)) -le 150 ]; do
		for answer in "$sb_table/.answer.$sb_run".*; do
			[ -e "$answer" ] || continue
			rm -f "$answer"
			echo "answer ${answer##*.}"
			get
			return
		done
		pause "$tries"
	done
	fail silent
}

# read_output OFFSET LIMIT PAUSES waits for output past the offset, or for the end. The state is from before the output.
read_output() {
	offset=$(($1 + sb_zero)) tries=0
	while [ $((tries += 1)) -le "$3" ] && examine && is_live && [ "$sb_end" -le "$offset" ]; do pause "$tries"; done
	describe || { describe_declaration; return; }
	[ "$2" -gt 0 ] || return
	piece='' next=''
	for path in "$sb_dir"/out.*; do
		if [ ! -e "$path" ]; then continue; elif [ "${path##*.}" -le "$offset" ]; then piece=$path; else next=${next:-$path}; fi
	done
	if [ -n "$next" ] && { [ -z "$piece" ] || [ $((${piece##*.} + $(wc -c <"$piece") + 0)) -le "$offset" ]; }; then
		piece=$next offset=${next##*.}
	fi
	{
		echo "output $((offset - sb_zero))"
		tail -c "+$((offset - ${piece##*.} + 1))" | head -c "$2"
	} <"$piece"
}

need_input() {
	examine || fail absent
	if ! is_live || [ ! -p "$sb_dir/input" ] || [ -e "$sb_dir/closed" ]; then fail closed; fi
}

write_input() {
	need_input
	# shellcheck disable=SC2094 # opening it both ways first keeps the second from waiting for a reader
	exec 3<>"$sb_dir/input" 4>"$sb_dir/input" 3<&-
	cat >&4 || fail closed
}

close_input() {
	examine || fail absent
	true >"$sb_dir/closed"
	[ ! -p "$sb_dir/control" ] || echo close 1<>"$sb_dir/control"
}

# await_end HUNDREDTHS
await_end() {
	tries=0
	while examine && is_live && [ $((tries += 1)) -le $(($1 / 25 + 35)) ]; do pause "$tries"; done
}

# stop GRACE has the supervisor end the command, since other commands may not see it. Without one it tries itself.
stop() {
	[ -d "$sb_table" ] || mkdir -m 700 "$sb_table"
	sb_enter_gate
	declared=false
	[ ! -e "$sb_declaration" ] || { rm -f "$sb_declaration" && declared=true; } || fail undeclared
	if ! examine; then
		$declared && echo "answer undeclared"
		return
	fi
	read -r tag <"$sb_dir/tag"
	if is_live; then
		echo "$1" >"$sb_dir/stop"
		echo "stop $1" 1<>"$sb_dir/control"
		sb_leave_gate
		await_end "$1"
		if is_live; then sb_stop "$tag" 0 && await_end 0; fi
	elif [ "$state" = lost ]; then
		! $declared || echo "stopped -1 $(date +%s) $sb_end" >"$sb_dir/exit"
		sb_leave_gate
		sb_stop "$tag" "$1"
	fi
	describe
}

remove() {
	[ -d "$sb_table" ] && sb_enter_gate
	! sb_is_supervised || fail running
	[ -e "$sb_dir/info" ] || [ -e "$sb_declaration" ] || fail absent
	rm -rf "$sb_declaration" "$sb_dir"
}

# listening HEX_PORT looks in each network that a process is in.
listening() {
	# shellcheck disable=SC2012 # the names are plain
	for process in $(QUOTING_STYLE=literal ls -iL /proc/[0-9]*/ns/net | sort -un | sed 's|.*\(/proc/[0-9]*\)/.*|\1|') /proc; do
		grep -qs ":$1 [0-9A-F]*:0000 0A" "$process/net/tcp" "$process/net/tcp6" && echo listening && return
	done
	list
}

exec 2>/dev/null
if [ -n "$sb_wanted_run" ]; then
	run=
	read -r run _ <"$sb_dir/info"
	[ "$run" = "$sb_wanted_run" ] || fail absent
fi
"$@"
exit 0
