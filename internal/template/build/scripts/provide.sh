#!/bin/sh
# Installs $PACKAGES, which have the same names in every distribution, with $MANAGER.
set -eu
case $MANAGER in
apt-get)
	apt-get -qq update
	DEBIAN_FRONTEND=noninteractive apt-get -qq -o Dpkg::Use-Pty=0 install --no-install-recommends $PACKAGES
	apt-get clean
	;;
apk) apk add --no-cache $PACKAGES ;;
pacman) pacman -Syu --noconfirm --needed $PACKAGES ;;
*) $MANAGER install -y $PACKAGES ;;
esac
