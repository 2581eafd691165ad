#!/bin/sh
# Writes crashes.jsonl.gz with the code of release 0.2. It needs git's history.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

git -C "$here/../../../.." archive 85aeea9 | tar -x -C "$work"
mkdir -p "$work/internal/test/release"
cp -R "$here/../crashes" "$here/crasher" "$work/internal/test/release/"
go test -C "$work" -count=1 ./internal/test/release/crasher
gzip -9n <"$work/internal/test/release/crasher/crashes.jsonl" >"$here/crashes.jsonl.gz"
