# shellcheck shell=sh
# shellcheck disable=SC2317 # launch.sh calls the functions
# Usage: start.sh ARGS_OF_SANDBIND_LAUNCH...

sandbind_feed() { exec cat; }
sandbind_relay() { exec cat; }

# When memory runs out, the kernel should kill the command, and not its launcher or the container's main process.
# gVisor lacks the limit that marks a command for stop.sh, and has another that nothing enforces.
# shellcheck disable=SC2154,SC3045
sandbind_begin() {
	echo 1000 >/proc/self/oom_score_adj
	ulimit -S -x "$sandbind_tag" || ulimit -S -w "$sandbind_tag" || ulimit -S -m $((sandbind_tag % 1000000000000 + 1000000000000))
}

sandbind_count_kills() {
	sandbind_kills=0
	for sandbind_file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
		[ ! -r "$sandbind_file" ] || while read -r sandbind_name sandbind_count; do
			[ "$sandbind_name" != oom_kill ] || sandbind_kills=$sandbind_count
		done <"$sandbind_file"
	done
}

sandbind_end() {
	sandbind_count_kills
	[ "$sandbind_kills" = "$sandbind_kills_before" ] || sandbind_code=$((sandbind_code + 256))
}

trap : HUP INT TERM
sandbind_count_kills
sandbind_kills_before=$sandbind_kills
sandbind_launch "$@"
