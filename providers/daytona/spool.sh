# shellcheck shell=sh
# A command's spool is the files whose names start with .sandbind-TAG, and end in:
#   .pid        the launcher's process
#   .N.OFFSET   a piece of stream N, from that offset
#   .count.N    what dd last said of stream N, and at its end its size
#   .upload.N   a piece of the input that is on its way
#   .in.N       a piece of the input; an empty one ends it
#   .watched    the adapter is reading the pieces, so they must stay
#   .full       a piece could not be written
#   .killed     the process that wrote a piece was killed
#   .cut        the input could not be passed on
#   .unread     the command takes no more input
# It is in memory if the sandbox has room there, so that it needs no disk and outlasts a clearing of /tmp.
# It has no folder of its own, because each further process shows in a short command's time.

# sandbind_find_spool TAG sets $sandbind_spool to the start of those names.
sandbind_find_spool() {
	for sandbind_spool in "/dev/shm/.sandbind-$1" "/tmp/.sandbind-$1"; do
		[ ! -s "$sandbind_spool.pid" ] || return 0
	done
	return 1
}

# sandbind_await CONDITION... polls ever more slowly, and fails once the spool is gone.
sandbind_await() {
	tries=0
	until "$@"; do
		[ -e "$sandbind_spool.pid" ] || return 1
		if [ $((tries += 1)) -lt 50 ]; then sleep 0.01; else sleep 0.2; fi
	done
}
