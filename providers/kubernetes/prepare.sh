# shellcheck shell=sh
# Usage: prepare.sh CLAIM_UID
# Makes a sandbox's folders in a new volume. The kubelet would make them too, but as root's.

set -e
PATH=/usr/bin:/bin
mkdir -p "$1"
chmod g-s "$1"
mkdir -p "$1/workspace" "$1/tmp" "$1/mark"
: >"$1/mark/$1"
