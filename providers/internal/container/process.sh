# shellcheck shell=sh
# Usage: process.sh TAG DIR PROGRAM [ARG...]
# Runs every program that a provider starts. It says that it is ready, and waits for a line of input, so that
# until then a failure has had no effect. With a TAG, it ends each stream with a mark and the exit code.

cd "$2" 2>/dev/null || { printf '\002'; exit; }
printf '\001'
read -r _ || exit
sandbind_tag=$1
shift 2
[ -n "$sandbind_tag" ] || exec "$@"

trap : HUP INT TERM
"$@"
set -- "$sandbind_tag" $?
printf '\377\376%s%03d' "$@"
printf '\377\376%s%03d' "$@" >&2
