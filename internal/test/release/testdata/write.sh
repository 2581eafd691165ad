#!/bin/sh
# Writes deployment.tar.gz with the code of release 0.2. It needs git's history, bubblewrap and Python.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir "$work/source" "$work/deployment"
git -C "$here/../../../.." archive 85aeea9 | tar -x -C "$work/source"
cp -R "$here/writer" "$work/source/"
go build -C "$work/source" -o "$work/write" ./writer
cd "$work/deployment"
"$work/write"
tar -c --format=posix --sort=name --owner=0 --group=0 --numeric-owner . | gzip -9 >"$here/deployment.tar.gz"
