# Sets up Debian's Docker. The guest's kernel has iptables, and no nftables.
update-alternatives --set iptables /usr/sbin/iptables-legacy
update-alternatives --set ip6tables /usr/sbin/ip6tables-legacy
usermod --append --groups docker user
install -D -m 644 "$FILES/daemon.json" /etc/docker/daemon.json
install -D -m 755 "$FILES/start.sh" /etc/torpor/boot.d/50-docker
