# shellcheck shell=sh
# Usage: install.sh FOLDER NAME SIZE RANDOM_WORD
# Stores its input as a program. If it cannot, it says why and fails.

export PATH="/usr/bin:/bin:$PATH" LC_ALL=C
unset LD_LIBRARY_PATH LD_PRELOAD
folder=$1 name=$2 size=$3 new=$1/new-$4

fail() {
	rm -f "$new"
	echo "$1"
	exit 1
}

# shellcheck disable=SC2174 # only the last folder is ours
{ mkdir -p -m 700 "$folder" 2>/dev/null && true >"$new" && chmod 700 "$new"; } || fail "is full or read-only"
[ -x "$new" ] || fail "lets no program run"
{ cat >"$new" 2>/dev/null && [ "$(wc -c <"$new")" -eq "$size" ]; } || fail "is full"
mv -f "$new" "$folder/$name" || fail "is read-only"
