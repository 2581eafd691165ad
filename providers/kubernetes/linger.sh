# shellcheck shell=sh disable=SC2154
# Kubernetes drops what a slow reader has yet to take when a process exits. So this waits until the host has read it
# all. The host says so by ending the input, or with SIGWINCH if that may have ended already.

PATH=/usr/bin:/bin
if ! $sandbind_has_input; then
	exec cat >/dev/null
elif ! $sandbind_all_read; then
	sleep 600 &
	wait $!
	kill $!
fi 2>/dev/null
