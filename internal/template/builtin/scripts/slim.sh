# Turns a plain Debian tree into the slim template.
cp -r "$FILES"/. /

# The stock files put ~/.local/bin on the PATH a second time and reset root's terminal.
cat >/etc/skel/.profile <<'END'
if [ -n "${BASH-}" ] && [ -f "$HOME/.bashrc" ]; then
	. "$HOME/.bashrc"
fi
END
useradd --create-home --uid 1000 --user-group --groups sudo --shell /bin/bash user
chmod 755 /home/user
printf '%s\n' 'Defaults !fqdn' 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user

# There is no init system, so packages must not try to start their services.
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod 755 /usr/sbin/policy-rc.d

mkdir -p /etc/torpor/boot.d

# The copies of a sandbox must share no secure randomness. The compiler does not stay.
apt-get update
apt-get install --yes --no-install-recommends -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-unsafe-io gcc
gcc -O2 -fPIC -shared -nostdlib -o /usr/local/lib/torpor-random.so /usr/local/src/torpor-random.c
apt-get purge --yes --autoremove -o Dpkg::Use-Pty=0 gcc
echo '.include /etc/ssl/torpor-random.cnf' >>/etc/ssl/openssl.cnf
openssl list -random-instances | grep '@ torpor'
