# shellcheck shell=sh
# shellcheck disable=SC2154 # table.sh sets the variables
# Usage: TABLE_ARGS... MODE RUN DIGEST INFO DECLARATION TAG PIECE_SIZE INPUT PROGRAM [ARG...]
# Starts a process unless its name is taken, answers in the file .answer.RUN, and looks after it until it ends.
# MODE is once, declare or restart. INFO and DECLARATION are in base64. INPUT is true or false.

sb_mode=$1 sb_run=$2 sb_digest=$3 sb_info=$4 sb_text=$5 sb_tag=$6 sb_piece_size=$7 sb_input=$8
shift 8

sb_declare() {
	mkdir -p "$sb_services" && echo '*' >"$sb_services/../.gitignore" &&
		echo "$sb_text" | base64 -d >"$sb_services/.new" && mv "$sb_services/.new" "$sb_declaration"
}

# sb_may_start leaves its answer in $sb_answer if it fails.
sb_may_start() {
	sb_answer=exists sb_digest_was=
	[ ! -e "$sb_dir/info" ] || read -r _ sb_digest_was _ <"$sb_dir/info"
	case $sb_mode in
	once) [ ! -e "$sb_dir/info" ] && [ ! -e "$sb_declaration" ] ;;
	restart) [ -e "$sb_declaration" ] && ! sb_is_supervised ;;
	declare)
		if sb_is_supervised && [ "$sb_digest_was" != "$sb_digest" ]; then return 1; fi
		sb_declare || { sb_answer=undeclared && return 1; }
		! sb_is_supervised
		;;
	esac
}

# sb_enter_table keeps the output and the ID of a service that starts again as it was. It opens these descriptors:
# 9 the lock, 6 and 7 the ends of control, 4 and 5 those of input.
sb_enter_table() {
	sb_answer=unwritable
	[ "$sb_digest_was" = "$sb_digest" ] || rm -rf "$sb_dir"
	mkdir -p "$sb_dir" && true >>"$sb_dir/lock" || return
	exec 9<"$sb_dir/lock"
	flock 9 && (cd "$sb_dir" && rm -f control input closed stop crashes waiting exit && mkfifo control && echo "$sb_tag" >tag) || return
	sb_measure
	true >>"$sb_piece" || return
	# Opening a pipe both ways first keeps the other two from waiting.
	# shellcheck disable=SC2094
	exec 3<>"$sb_dir/control" 6>"$sb_dir/control" 7<"$sb_dir/control" 3<&- 5</dev/null
	if $sb_input; then
		mkfifo "$sb_dir/input" || return
		# shellcheck disable=SC2094
		exec 3<>"$sb_dir/input" 4>"$sb_dir/input" 5<"$sb_dir/input" 3<&-
	fi
	[ -e "$sb_dir/info" ] || { echo "$sb_run $sb_digest $sb_info" >"$sb_dir/new" && mv "$sb_dir/new" "$sb_dir/info"; } || return
	sb_answer=started
}

# sb_prune clears what has ended over a day ago, or is not among the latest 64.
sb_prune() {
	sb_enter_gate && cd "$sb_table" || return
	# shellcheck disable=SC2012 # the names are plain
	for sb_old in $(find . -maxdepth 1 -mmin +1440 ! -name . ! -name .gate) $(QUOTING_STYLE=literal ls -t | tail -n +65); do
		sb_select "${sb_old#./}"
		[ -e "$sb_declaration" ] || sb_is_supervised || rm -rf "$sb_dir"
	done
}

# sb_obey reads control until the supervisor has gone. It holds input open meanwhile.
sb_obey() {
	trap '' HUP INT TERM
	while read -r sb_order sb_grace; do
		case $sb_order in
		stop) sb_stop "$sb_tag" "$sb_grace" & ;;
		close) exec 4>&- ;;
		esac
	done
}

# sb_relay keeps the first piece of output and the last two. dd holds nothing back.
sb_relay() {
	trap '' HUP INT TERM
	sb_block=$((sb_piece_size / 128)) sb_kept=
	sb_measure
	while [ -e "$sb_dir/lock" ]; do
		sb_before=$sb_end
		if dd bs=$sb_block count=32 >>"$sb_piece"; then
			sb_measure
			[ "$sb_end" -gt "$sb_before" ] || return
			[ $((sb_end - ${sb_piece##*.})) -ge "$sb_piece_size" ] || continue
		else # the disk is full, and a gap stands for the block that is lost
			sleep 0.2
			sb_measure
			sb_end=$((sb_end + sb_block))
		fi
		[ ! -s "$sb_piece" ] || sb_kept=$sb_piece
		true >"$sb_dir/out.$sb_end" || continue
		sb_piece=$sb_dir/out.$sb_end
		for sb_old in "$sb_dir"/out.*; do
			case $sb_old in "$sb_dir/out.$sb_zero" | "$sb_kept" | "$sb_piece") ;; *) rm -f "$sb_old" ;; esac
		done
	done
	exec cat
}

sb_has_children() { grep -qs -e "^Max file locks  *$sb_tag " -e "SANDBIND_COMMAND=$sb_tag" /proc/[0-9]*/limits /proc/[0-9]*/environ; }

# sb_end_children gives them half a second, or what is left of a grace period.
sb_end_children() {
	sb_has_children || return
	read -r sb_grace <"$sb_dir/stop" || sb_grace=0
	sb_left=$((sb_grace / 10 + 5))
	while [ $((sb_left -= 1)) -ge 0 ] && sleep 0.1 && sb_has_children; do :; done
	sb_stop "$sb_tag" 0
}

# sb_marked PROGRAM [ARG...] runs it so that a stop either finds it or is seen by it.
sb_marked() (
	sandbind_mark "$sb_tag"
	[ ! -e "$sb_dir/stop" ] || exit 143
	exec <&5 2>&1 5<&- 6>&- 9<&-
	sandbind_enter "$@"
)

sb_try() {
	rm -f "$sb_dir/code"
	{
		trap : HUP INT TERM
		sb_restore_paths
		sb_marked "$@"
		echo $? >"$sb_dir/code"
		sb_use_system
		sb_end_children >/dev/null
	} | sb_relay
	read -r sb_code <"$sb_dir/code" || sb_code=-1
}

sb_keep_running() {
	sb_crashes=0 sb_home=$PWD
	while sb_began=$(date +%s) && sb_try "$@" && [ ! -e "$sb_dir/stop" ]; do
		[ $(($(date +%s) - sb_began)) -lt 30 ] || sb_crashes=0
		sb_pause=$((sb_crashes > 5 ? 60 : 1 << sb_crashes))
		echo "$((sb_crashes += 1)) $sb_code $(($(date +%s) + sb_pause + 30))" >"$sb_dir/crashes"
		true >"$sb_dir/waiting"
		sb_marked sleep "$sb_pause"
		cd "$sb_home" || true # it may have been made anew
		rm -f "$sb_dir/waiting"
		if [ -e "$sb_dir/stop" ] || [ ! -e "$sb_dir/lock" ]; then break; fi
	done
}

exec </dev/null >/dev/null 2>&1
trap : HUP INT TERM
[ -d "$sb_table" ] || mkdir -m 700 "$sb_table"
sb_enter_gate || exit
sb_may_start && sb_enter_table
sb_leave_gate
true >"$sb_table/.answer.$sb_run.$sb_answer"
[ "$sb_answer" = started ] || exit 0

# A shell would keep copies of what is closed only for a function's call.
(
	exec <&7 5<&- 6>&- 7<&- 9<&-
	sb_obey
) &
exec 4>&- 7<&-
(
	exec 5<&- 6>&- 9<&-
	sb_prune
) &
if [ "$sb_mode" = once ]; then sb_try "$@"; else sb_keep_running "$@"; fi
sb_state=exited
[ "$sb_code" != -1 ] || sb_state=lost
[ ! -e "$sb_dir/stop" ] || sb_state=stopped
sb_measure
echo "$sb_state $sb_code $(date +%s) $sb_end" >"$sb_dir/exit"
