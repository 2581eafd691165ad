# shellcheck shell=sh
# shellcheck disable=SC2317,SC2154 # eval calls the functions, and main.sh sets $now
# The watch that main.sh keeps on the disk. Sizes are in KiB.

limit=$2 uid=$3 gid=$4 mounts=$5
used=0 grown=0 allowed='' slack=$((limit / 100 + 1024)) measure_at=0 free='' blind_since=''
# $writable has the lines of this file, once a search has made it.
writable_list=/.sandbind-writable writable='' search=due searcher=''
# A fill that was cut short excuses nothing after a stop.
[ ! -e /.sandbind-filling ] || /bin/rm /.sandbind-filling

# find_writable names what else the user may write in the container's own layer. It passes over the bulk of an image.
find_writable() {
	layer=$(stat -c %d /)
	find / -xdev \( -path /tmp -o -path /usr/share -o -path /usr/lib -o -path /usr/include \) -prune -o \
		! -type l \( -perm -002 -o -user "$uid" -o -group "$gid" -perm -020 \) -prune -exec stat -c '%d %n' {} + |
		sed -n "s/^$layer //p" >$writable_list.new && mv $writable_list.new $writable_list
}

# sum_folders prints the size of all that the user may write, without the host's mounts.
# shellcheck disable=SC2086 # each line is one word
sum_folders() (
	IFS='
'
	set -f
	# Under gVisor a file is on another device than its folder, so -x is only for a du that cannot exclude.
	if du --exclude=x /dev/null >/dev/null; then
		for mount in $mounts; do set -- "$@" "--exclude=$mount"; done
	else
		set -- -x
	fi
	du -skc "$@" /workspace /var/tmp /tmp $writable | sed -n '$s/[^0-9].*//p'
)

# measure sets $used. That includes files which are deleted and still open, unless they are in memory.
measure() {
	total=$(sum_folders)
	[ -n "$total" ] || return
	used=$total
	deleted=$(stat -c %N /proc/[0-9]*/fd/* | sed -n '\| -> ./dev/shm/|d; \| -> ./memfd:|d; s|^.\(/proc/[0-9]*/fd/[0-9]*\).* (deleted).$|\1|p')
	# shellcheck disable=SC2086 # these names have no spaces
	[ -z "$deleted" ] || for blocks in $(stat -L -c '%d:%i %b' $deleted | sort -u | sed 's/.* //'); do
		used=$((used + blocks / 2))
	done
}

# note_growth adds to $grown by how much the host's free space has changed. A rise may hide this sandbox's writing.
note_growth() {
	# shellcheck disable=SC2046 # these are numbers
	set -- $(stat -f -c '%f %S' /workspace /)
	[ $# -eq 4 ] || return
	was_free=$free
	free=$(($1 * $2 + $3 * $4))
	lost=$(((${was_free:-$free} - free) / 1024))
	grown=$((grown + ${lost#-}))
}

# is_excused tells whether the host is filling the sandbox, or has been since the last look. That is then counted anew.
is_excused() {
	[ -e /.sandbind-filling ] || { [ -e /.sandbind-filled ] && rm /.sandbind-filled; } || return
	allowed='' measure_at=0
}

# check_disk measures only if the limit may have been reached, or some time has passed. What is over the limit when
# it is first counted may stay so, and grow by a hundredth, so that commands can delete something.
check_disk() {
	note_growth || return
	if is_excused; then
		[ ! -e /.sandbind-filling ] || return 0
	fi
	[ "$now" -ge "$measure_at" ] || [ $((used + grown)) -ge "${allowed:-0}" ] || return 0
	if [ -n "$allowed" ]; then
		measure || return
		[ "$used" -le "$allowed" ] || is_excused || exit 28
		# The search takes too long for the start. It is begun again if something has ended it.
		if [ "$search" != over ] && [ ! -e $writable_list ] && ! kill -0 "$searcher"; then
			find_writable &
			searcher=$! search=begun
		fi
	fi
	if [ "$search" != over ] && [ -e $writable_list ]; then
		writable=$(cat $writable_list) search=over allowed=''
	fi
	[ -n "$allowed" ] || measure || return

	if [ "$used" -le "$limit" ]; then
		allowed=$limit
	elif [ -z "$allowed" ] || [ $((used + slack)) -lt "$allowed" ]; then
		allowed=$((used + slack))
	fi
	# While a search runs, growth in what it will find must not be forgotten.
	[ "$search" = begun ] || grown=0
	# A tree that is slow to measure is measured less often.
	began=$now
	read_clock
	measure_at=$((now - began > 1 ? now + 60 : now + 15))
}

# watch_disk sets $pause to the time that writing 2 GiB a second takes to reach the limit, from 1 to 5 s.
watch_disk() {
	# At the process limit a fork fails, which without "command eval" would end this shell.
	if command eval check_disk; then
		blind_since=
	elif [ $((now - ${blind_since:=$now})) -ge 10 ]; then
		exit 138
	fi
	pause=$(((${allowed:-0} - used - grown) / 2097152))
	pause=$((pause < 1 ? 1 : pause > 5 ? 5 : pause))
}
