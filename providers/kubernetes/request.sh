# shellcheck shell=sh disable=SC2034,SC2016
# Usage: request.sh MARK_FILE
# Reads a process's variables and arguments from its input, since a command line would reach the cluster's audit log.

[ -e "$1" ] || { echo 'sandbind: no mark'; exit; }
trap 'sandbind_all_read=true' WINCH
sandbind_all_read=false
sandbind_newline='
'
IFS= read -r sandbind_request || exit
eval "$sandbind_request"
