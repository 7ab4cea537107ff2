#!/usr/bin/env bash
# Unpacks two things from Debian into the given folder: promtool, which conda-forge's Prometheus
# lacks, and Asterisk's spoken prompts with their transcripts.
# It needs no root, and installs no package, as Prometheus's would start a server.
set -euo pipefail
target=$(cd "$1" && pwd)
type -P apt-get >/dev/null || { echo "There is no apt-get, so some tests cannot run." >&2; exit; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir partial
apt=(apt-get -qq -o Dir::State::Lists="$work" -o Dir::Cache="$work" -o APT::Sandbox::User="$(id -un)")
"${apt[@]}" update
"${apt[@]}" download promtool 2>/dev/null || "${apt[@]}" download prometheus  # its home until Debian 13
"${apt[@]}" download asterisk-core-sounds-en asterisk-core-sounds-en-g722
for package in ./*.deb; do dpkg-deb --extract "$package" .; done
install usr/bin/promtool "$target/bin"
rm -rf "$target/sentences"
mv usr/share/asterisk/sounds/en_US_f_Allison "$target/sentences"
gunzip <usr/share/doc/asterisk-core-sounds-en/core-sounds-en.txt.gz >"$target/sentences/transcripts.txt"
