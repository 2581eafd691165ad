# shellcheck shell=sh
# shellcheck disable=SC2154 # the adapter sets sandbind_first_input
# Usage: start.sh DIRECTORY MORE_INPUT ARGS_OF_SANDBIND_LAUNCH...
# The input starts with $sandbind_first_input, in base64. If MORE_INPUT is true, it goes on in the spool.
# It prints one line that starts with the tag: nodir, nospace, ended, or inline with all the output.

sandbind_has_piece() { [ -e "$sandbind_spool.in.$piece" ] || [ -e "$sandbind_spool.unread" ]; }

sandbind_feed() {
	printf %s "$sandbind_held_input" | base64 -d
	code=$? piece=0
	while [ $code = 0 ] && $sandbind_more && sandbind_await sandbind_has_piece && [ -s "$sandbind_spool.in.$piece" ]; do
		cat "$sandbind_spool.in.$piece"
		code=$?
		rm -f "$sandbind_spool.in.$piece"
		piece=$((piece + 1))
	done
	if [ $code -gt 128 ] && [ $code != 141 ]; then
		# It was killed, and not by SIGPIPE. The pipe stays open, or the command would take its input for complete.
		true >"$sandbind_spool.cut" && sandbind_await false
	elif [ -e "$sandbind_spool.pid" ]; then
		true >"$sandbind_spool.unread"
	fi
}

# sandbind_read_count FILE sets $reads and $bytes from dd's report.
sandbind_read_count() {
	reads='' bytes=''
	while read -r number unit; do
		case $unit in
		'records in') reads=$((${number%+*} + ${number#*+})) ;;
		byte*) bytes=$number ;;
		esac
	done <"$1" && [ -n "$bytes" ]
}

# sandbind_relay N keeps at most two pieces of about 2 MiB, and makes the command wait until the adapter has
# removed the older. dd holds nothing back. Once the spool is gone, what children still write is dropped.
sandbind_relay() {
	umask 077
	count=$sandbind_spool.count.$1 stream=$sandbind_spool.$1 start=0 size=0 older=none
	failure=full
	while [ -e "$sandbind_spool.pid" ]; do
		dd bs=16k count=64 2>"$count" >>"$stream.$start"
		code=$?
		[ $code -le 128 ] || failure=killed
		if [ $code != 0 ] || ! sandbind_read_count "$count"; then break; fi
		size=$((size + bytes))
		if [ "$reads" -lt 64 ]; then
			[ -e "$sandbind_spool.pid" ] || break
			echo $((start + size)) >"$count"
			return
		elif [ $size -ge 2097152 ]; then
			true >"$stream.$((start + size))" || break
			sandbind_await [ ! -e "$stream.$older" ] || break
			older=$start start=$((start + size)) size=0
		fi
	done
	if [ -e "$sandbind_spool.pid" ]; then true >"$sandbind_spool.$failure"; else rm -f "$sandbind_spool".*; fi
	exec cat >/dev/null
}

sandbind_make_spool() {
	for sandbind_spool in "/dev/shm/.sandbind-$1" "/tmp/.sandbind-$1"; do
		echo $$ >"$sandbind_spool.pid" && return
		(sandbind_helper rm -f "$sandbind_spool.pid")
	done
	return 1
}

# sandbind_is_short N sets $size to that of a stream which has ended, and fails if that is over 48 KiB.
sandbind_is_short() { read -r size <"$sandbind_spool.count.$1" && [ "$size" -le 49152 ]; }

# sandbind_report STREAMS sends a short command's output back in the reply that ran it.
sandbind_report() {
	if [ -e "$sandbind_spool.watched" ] || [ -e "$sandbind_spool.full" ] || [ -e "$sandbind_spool.killed" ] ||
		! sandbind_is_short 1 || ! sandbind_is_short "$1"; then
		echo "$sandbind_tag ended"
		return
	fi
	exec 3<"$sandbind_spool.1.0" 4<"$sandbind_spool.$1.0"
	rm -f "$sandbind_spool".* >/dev/null &
	printf %s "$sandbind_tag inline "
	# A stderr that has only the 23 bytes of its mark is left out.
	if [ "$1" = 2 ] && [ "$size" != 23 ]; then
		base64 -w 0 <&3
		printf ' '
		exec 3<&4
	fi
	exec base64 -w 0 <&3
}

exec 2>/dev/null
trap : HUP INT TERM
sandbind_tag=$3 sandbind_more=$2 sandbind_held_input=$sandbind_first_input
unset sandbind_first_input
if [ -e "/dev/shm/.sandbind-cancelled-$sandbind_tag" ] || [ -e "/tmp/.sandbind-cancelled-$sandbind_tag" ]; then
	sandbind_helper rm -f "/dev/shm/.sandbind-cancelled-$sandbind_tag" "/tmp/.sandbind-cancelled-$sandbind_tag"
elif ! cd "$1"; then
	echo "$sandbind_tag nodir"
elif ! sandbind_make_spool "$sandbind_tag"; then
	echo "$sandbind_tag nospace"
else
	shift 2
	sandbind_launch "$@" >/dev/null
	sandbind_helper sandbind_report "$2"
fi
