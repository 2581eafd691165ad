# shellcheck shell=sh
# Runs a command with pipes of its own, which it may open by name, whoever owns the daemon's.
# The including script defines two functions:
#   sandbind_feed     writes the command's input
#   sandbind_relay N  passes on stream N, which is its input
# It may also replace sandbind_begin and sandbind_end.
# Names start with sandbind_ wherever the command would inherit a change to a variable.

# sandbind_begin runs in the command's own process, before the command.
sandbind_begin() { :; }

# sandbind_end runs after the command. It adds 256 to $sandbind_code if memory ran out.
sandbind_end() { :; }

# sandbind_launch TAG STREAMS INPUT NAMES PROGRAM [ARG...]
# STREAMS is 1 or 2, and INPUT is true or false. For each of the NAMES, the command gets
# the value of sandbind_set_NAME, so that its PATH, say, does not act on the launcher.
sandbind_launch() {
	sandbind_tag=$1 sandbind_streams=$2 sandbind_input=$3 sandbind_names=$4
	shift 4
	exec 5>&2 2>/dev/null # a shell announces a death by signal there
	if [ "$sandbind_streams" = 1 ]; then
		sandbind_with_input "$@" 4>&1 5>&- | (sandbind_helper sandbind_relay 1)
	else
		{ sandbind_with_input "$@" 4>&1 >&3 3>&- 5>&- | (sandbind_helper sandbind_relay 2 >&5 3>&-); } 3>&1 |
			(sandbind_helper sandbind_relay 1)
	fi
}

# sandbind_helper runs a part of the launcher where the command's PATH, its libraries and its pkill do not reach.
sandbind_helper() {
	trap '' HUP INT TERM
	export PATH="/usr/bin:/bin:$PATH" LC_ALL=C
	unset LD_LIBRARY_PATH LD_PRELOAD
	"$@"
}

sandbind_with_input() {
	if $sandbind_input; then
		(sandbind_helper sandbind_feed 4>&-) | sandbind_supervise "$@"
	else
		sandbind_supervise "$@" </dev/null
	fi
}

# sandbind_supervise runs the command, with descriptor 4 as its stderr. It then writes a mark with the exit code
# on each stream. All that the command wrote comes before that, though its children may keep the pipes open.
sandbind_supervise() {
	trap : HUP INT TERM
	(
		sandbind_begin
		exec 2>&4 4>&-
		for sandbind_name in $sandbind_names; do
			eval "export $sandbind_name=\"\$sandbind_set_$sandbind_name\"; unset sandbind_set_$sandbind_name"
		done
		sandbind_mark "$sandbind_tag"
		sandbind_enter "$@"
	)
	sandbind_code=$?
	sandbind_end
	set -- "$sandbind_tag" "$sandbind_code"
	printf '\377\376%s%03d' "$@"
	[ "$sandbind_streams" = 1 ] || printf '\377\376%s%03d' "$@" >&4
}
