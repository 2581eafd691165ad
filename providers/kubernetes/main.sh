# shellcheck shell=sh
# The sandbox's main process, which collects the processes that commands leave behind. It catches no signal, so
# commands cannot end it.

PATH=/usr/bin:/bin
trap '' INT
while :; do
	command eval 'sleep 86400 &'
	wait
done 2>/dev/null
