package doctor

import (
	"fmt"
	"runtime"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"torpor/internal/host/network"
)

func checkNetwork(string) (Status, string) {
	result := make(chan error)
	go func() {
		// The thread is never unlocked, so no other goroutine runs in its namespace.
		runtime.LockOSThread()
		result <- tryNetwork()
	}()
	if err := <-result; err != nil {
		return failf("%v", err)
	}
	return okf("namespaces, veth and nftables with NAT work")
}

func checkFirewall(string) (Status, string) {
	if err := network.CheckFirewalld(); err != nil {
		return warnf("%v", err)
	}
	return okf("firewalld is not in the way")
}

// tryNetwork builds what a sandbox needs, in a network namespace that nothing else uses.
func tryNetwork() error {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("cannot make a network namespace (%w): check user.max_net_namespaces", err)
	}
	if err := netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "near"}, PeerName: "far"}); err != nil {
		return fmt.Errorf("cannot make a veth pair (%w): run `modprobe veth`", err)
	}
	var firewall nftables.Conn
	table := firewall.AddTable(&nftables.Table{Name: "trial", Family: nftables.TableFamilyINet})
	chain := firewall.AddChain(&nftables.Chain{
		Name: "nat", Table: table, Type: nftables.ChainTypeNAT,
		Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource,
	})
	firewall.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
		&expr.Ct{Key: expr.CtKeySTATE, Register: 1}, &expr.Masq{},
	}})
	if err := firewall.Flush(); err != nil {
		return fmt.Errorf("nftables cannot translate addresses (%w): run `modprobe -a nf_tables nft_ct nft_masq nft_chain_nat`", err)
	}
	return nil
}
