# shellcheck shell=sh
# Usage: launch.sh NAME COMMAND FOLDER...
# Runs a command of the guest's program. If no folder has that, it says which kind of machine needs it.

sandbind_name=$1 sandbind_command=$2
shift 2
for sandbind_folder; do
	[ ! -x "$sandbind_folder/$sandbind_name" ] || exec "$sandbind_folder/$sandbind_name" "$sandbind_command"
done
export PATH="/usr/bin:/bin:$PATH"
unset LD_LIBRARY_PATH LD_PRELOAD
echo "missing $(uname -sm)"
