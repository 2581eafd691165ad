# shellcheck shell=sh
# shellcheck disable=SC2034 # the including scripts use the variables
# The process table: a folder for each process, which has
#   info     its run's ID, a digest of its spec, and what the host wrote of it; without this there is no process
#   lock     locked for as long as it is supervised, so that no PID is ever trusted
#   tag      the mark on its command's processes
#   out.N    pieces of its output, each named for its offset plus $sb_zero, so that they sort
#   control  a pipe to its supervisor; and input, if it has any
#   stop     the grace period, once it has been told to stop
#   crashes  how often a service has ended in a row, its last exit code, and when it will count as recovered; and waiting, between two tries
#   exit     how it ended, its exit code, when, and the end of its output
# Changes to which processes exist are made under a lock on .gate.
# Names start with sb_, since a command would inherit a change to a variable of its own.
# Usage: TABLE SERVICES STOP_SCRIPT NAME ARGS_OF_THE_INCLUDING_SCRIPT...

sb_table=$1 sb_services=$2 sb_stop_script=$3 sb_zero=1000000000000000

# The scripts run the system's own programs and libraries. sb_restore_paths undoes that, for a command.
sb_path=$PATH sb_libraries=$LD_LIBRARY_PATH sb_preload=$LD_PRELOAD
sb_use_system() { PATH=/usr/bin:/bin:$sb_path LD_LIBRARY_PATH='' LD_PRELOAD=''; }
sb_restore_paths() { PATH=$sb_path LD_LIBRARY_PATH=$sb_libraries LD_PRELOAD=$sb_preload; }
sb_use_system

sb_select() { sb_name=$1 sb_dir=$sb_table/$1 sb_declaration=$sb_services/$1.json; }
sb_select "$4"
shift 4

sb_enter_gate() { exec 8>>"$sb_table/.gate" && flock 8; }
sb_leave_gate() { exec 8>&-; }

sb_is_supervised() {
	if [ ! -e "$sb_dir/lock" ] || [ -s "$sb_dir/exit" ]; then return 1; fi
	flock -n -s 3 3<"$sb_dir/lock"
	case $? in 0) return 1 ;; 1) return 0 ;; esac
	exit 1
}

# sb_measure sets $sb_piece to the last piece, and $sb_end to the offset after it.
sb_measure() {
	for sb_piece in "$sb_dir"/out.*; do :; done
	[ -e "$sb_piece" ] || sb_piece=$sb_dir/out.$sb_zero
	sb_end=$((${sb_piece##*.} + $(wc -c <"$sb_piece") + 0))
}

# sb_stop TAG GRACE
sb_stop() { /bin/sh -c "$sb_stop_script" sh "$1" "$2" true </dev/null >/dev/null 2>&1; }
