# shellcheck shell=sh
# Two seconds after a process exits, the engine drops what a slow reader has left in the pipes. This is more
# than they hold, so the marks are past them by then.
printf %262144s ''
printf %262144s '' >&2
