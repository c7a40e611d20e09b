# Runs a recipe's script with $WORK/root as its top layer, over $LOWER if that is set.
# The caller made new mount and PID namespaces, so nothing here needs to be undone.
cd "$WORK"
if [ -n "$LOWER" ]; then
	mkdir overlay merged
	mount -t overlay -o "lowerdir=$LOWER,upperdir=root,workdir=overlay,index=off,metacopy=off,redirect_dir=off" overlay merged
	cd merged
else
	cd root
fi

# Whatever belongs to the host, and every cache, lies on a mount and so stays out of the layer.
for dir in dev run tmp var/cache/apt var/lib/apt/lists var/log; do
	mount -t tmpfs tmpfs "$dir"
done
chmod 755 dev run var/cache/apt var/lib/apt/lists var/log
mkdir -p dev/pts dev/shm var/log/apt run/host run/files
for device in null zero full random urandom; do
	touch "dev/$device"
	mount --bind "/dev/$device" "dev/$device"
done
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
mount -t proc proc proc
mount --bind "$WORK/host" run/host
mount --bind "$WORK/files" run/files
mount --bind "$WORK/host/resolv.conf" etc/resolv.conf
mount --bind "$WORK/host/hosts" etc/hosts

unset WORK LOWER
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export HOME=/tmp FILES=/run/files APT_CONFIG=/run/host/apt.conf DEBIAN_FRONTEND=noninteractive
if [ -s run/host/ca.crt ]; then
	for name in SSL_CERT_FILE CURL_CA_BUNDLE PIP_CERT REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS CONDA_SSL_VERIFY; do
		export "$name=/run/host/ca.crt"
	done
fi
exec chroot . /bin/bash -euo pipefail /run/host/recipe.sh
