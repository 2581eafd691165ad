# shellcheck shell=sh
# Usage: FOLDER NAME TRIES REQUEST
# Passes a request, with this command's variables, to the server, and prints its answer. Without REQUEST it is read
# from stdin. If no server is there after TRIES looks, it prints "absent".

exec 2>/dev/null
sb_path=$PATH sb_libraries=$LD_LIBRARY_PATH sb_preload=$LD_PRELOAD
PATH=/usr/bin:/bin:$PATH LD_LIBRARY_PATH='' LD_PRELOAD=''

is_served() {
	[ -e "$1/lock" ] || return
	flock -n -s 3 3<"$1/lock"
	[ $? = 1 ]
}

sb_tries=$3
until is_served "$1"; do
	[ $((sb_tries -= 1)) -gt 0 ] || { echo absent && exit; }
	sleep 0.01
done
mkfifo "$1/in.$2" "$1/out.$2" || { echo unwritable && exit; }
# shellcheck disable=SC2094 # opening it both ways first keeps the second from waiting
exec 3<>"$1/out.$2" 4<"$1/out.$2" 3<&-
echo "$2" 1<>"$1/requests"
{
	if [ -n "$4" ]; then printf '%s' "$4"; else cat; fi
	(
		LD_LIBRARY_PATH=$sb_libraries LD_PRELOAD=$sb_preload
		exec env -0 PATH="$sb_path"
	)
} >"$1/in.$2"
cat <&4
