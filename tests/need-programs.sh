#!/usr/bin/env bash
# Installs the programs that the tests need from Debian. Without root, it says which to install.
set -euo pipefail

# Each entry is a program, and the Debian package that has it.
needs=(cc:gcc mpicc:libopenmpi-dev mpirun:openmpi-bin ip:iproute2 openssl:openssl chromium:chromium chromedriver:chromium-driver systemd-analyze:systemd)
packages=()
for need in "${needs[@]}"; do
	command -v "${need%%:*}" >/dev/null || packages+=("${need#*:}")
done
((${#packages[@]})) || exit 0
if ((EUID)) || ! command -v apt-get >/dev/null; then
	echo "The tests need these Debian packages, or their like: ${packages[*]}. Install them, or run the Go tests alone: go test ./..." >&2
	exit 1
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${packages[@]}"
