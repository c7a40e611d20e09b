package network

import (
	"errors"
	"net/netip"
	"os"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// Limits on one guest, so that it cannot fill the host's connection table or busy the server.
const (
	maxConnections       = 4096
	connectionsPerSecond = 500
	connectionBurst      = 2000
	dnsPacketsPerSecond  = 500
	dnsPacketBurst       = 1000
	maxResolved          = 2048

	maxCommentLen = 128
)

// rules is the table in a link's router. Addresses are checked on every packet rather than once
// a connection, so a change applies to connections that are open.
type rules struct {
	table
	gate                               *nftables.Chain
	guardedSet, deniedSet, resolvedSet *nftables.Set

	guarded addressSet
	policy  policy
	// resolved mirrors resolvedSet, the least recently answered first.
	resolved []resolvedAddress
}

// resolvedAddress is open because it was the answer for a name that these entries of Allow cover.
type resolvedAddress struct {
	address netip.Addr
	domains []string
}

// openRules writes the whole table, over that of an earlier server if there is one.
func openRules(router *os.File, guarded addressSet, policy policy) (*rules, error) {
	r := &rules{table: newTable(nil, "torpor"), guarded: guarded}
	if err := r.connect(router); err != nil {
		return nil, err
	}
	r.guardedSet, r.deniedSet = r.rangeSet("guarded"), r.rangeSet("denied")
	r.resolvedSet = &nftables.Set{Table: r.Table, Name: "resolved", KeyType: nftables.TypeIPAddr}
	if err := r.write(policy); err != nil {
		r.disconnect()
		return nil, err
	}
	return r, nil
}

func (r *rules) connect(router *os.File) (err error) {
	r.conn, err = nftables.New(nftables.AsLasting(), nftables.WithNetNSFd(int(router.Fd())))
	return err
}

func (r *rules) disconnect() {
	if r.conn != nil {
		_ = r.conn.CloseLasting()
		r.conn = nil
	}
}

func (r *rules) write(policy policy) error {
	if _, err := r.conn.ListTableOfFamily(r.Name, r.Family); err == nil {
		elements, err := r.conn.GetSetElements(r.resolvedSet)
		if err != nil {
			return err
		}
		for _, element := range elements {
			address, _ := netip.AddrFromSlice(element.Key)
			r.resolved = append(r.resolved, resolvedAddress{address, []string{element.Comment}})
		}
	}
	r.conn.AddTable(r.Table)
	if err := errors.Join(r.fill(r.guardedSet, r.guarded), r.fill(r.deniedSet, nil), addSet(r.conn, r.resolvedSet, nil)); err != nil {
		return err
	}
	r.gate = r.chain("gate", "", nil, nil)
	r.writeEdges()
	r.writeForwarding()
	return r.setPolicy(policy)
}

func (r *rules) writeEdges() {
	// The server's connections are not tracked, so that nothing the guest does can crowd them out.
	arriving := r.chain("arriving", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRaw)
	r.rule(arriving, jump(r.gate))
	r.rule(arriving, from(gatewayDevice), source.isNot(guestAddress), drop)
	r.rule(arriving, destination.is(gatewayAddress), toPort(dnsPort), fasterThan(dnsPacketsPerSecond, dnsPacketBurst), drop)
	r.rule(arriving, destination.is(gatewayAddress), noTrack)
	// The agent trusts the gateway's address.
	r.rule(arriving, from(uplinkDevice), source.is(gatewayAddress), drop)

	sending := r.chain("sending", nftables.ChainTypeFilter, nftables.ChainHookOutput, nftables.ChainPriorityRaw)
	r.rule(sending, jump(r.gate))
	r.rule(sending, source.is(gatewayAddress), isTCP, noTrack)

	translate := r.chain("translate", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource)
	r.rule(translate, to(uplinkDevice), masq)
}

func (r *rules) writeForwarding() {
	refuse := r.chain("refuse", "", nil, nil)
	r.rule(refuse, isTCP, resetTCP)
	r.rule(refuse, rejectICMP)

	// A guest that only reads would wait for ever. So TCP still arrives, and the guest's
	// acknowledgement draws the reset.
	cut := r.chain("cut", "", nil, nil)
	r.rule(cut, isTCP, accept)
	r.rule(cut, drop)

	outbound := r.chain("outbound", "", nil, nil)
	r.rule(outbound, destination.in(r.guardedSet), jump(refuse))
	r.rule(outbound, destination.in(r.deniedSet), destination.notIn(r.resolvedSet), jump(refuse))
	r.rule(outbound, isInvalid, drop)
	r.rule(outbound, isNew, fasterThan(connectionsPerSecond, connectionBurst), drop)
	r.rule(outbound, isNew, clause{&expr.Connlimit{Count: maxConnections, Flags: expr.NFT_CONNLIMIT_F_INV}}, jump(refuse))
	r.rule(outbound, accept)

	forward := r.chain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter)
	r.rule(forward, from(gatewayDevice), jump(outbound))
	// Errors such as "packet too big" come from routers on the way, whatever their address.
	r.rule(forward, inState(expr.CtStateBitRELATED), accept)
	r.rule(forward, isReply, source.in(r.guardedSet), jump(cut))
	r.rule(forward, isReply, source.in(r.deniedSet), source.notIn(r.resolvedSet), jump(cut))
	r.rule(forward, isReply, accept)
	r.rule(forward, drop)
}

func (r *rules) setDown(down bool) error {
	if down {
		r.rule(r.gate, drop)
	} else {
		r.conn.FlushChain(r.gate)
	}
	return r.conn.Flush()
}

func (r *rules) setGuarded(guarded addressSet) error {
	if slices.Equal(guarded, r.guarded) {
		return nil
	}
	if err := errors.Join(r.fill(r.guardedSet, guarded), r.conn.Flush()); err != nil {
		return err
	}
	r.guarded = guarded
	return nil
}

func (r *rules) setPolicy(next policy) error {
	var kept, stale []resolvedAddress
	for _, entry := range r.resolved {
		if slices.ContainsFunc(entry.domains, func(domain string) bool { return next.match(domain) != "" }) {
			kept = append(kept, entry)
		} else {
			stale = append(stale, entry)
		}
	}
	if err := errors.Join(r.fill(r.deniedSet, next.denied), r.close(stale), r.conn.Flush()); err != nil {
		return err
	}
	r.policy, r.resolved = next, kept
	return nil
}

// open lets the guest reach the addresses of a name, if the policy allows that name.
func (r *rules) open(name string, addresses []netip.Addr) error {
	domain := r.policy.match(name)
	if domain == "" {
		return nil
	}
	resolved := slices.Clone(r.resolved)
	var added []nftables.SetElement
	for _, address := range addresses {
		entry := resolvedAddress{address: address}
		if i := slices.IndexFunc(resolved, func(old resolvedAddress) bool { return old.address == address }); i >= 0 {
			entry = resolved[i]
			resolved = slices.Delete(resolved, i, i+1)
		} else if len(domain) <= maxCommentLen {
			// The comment tells the next server why the address is open.
			added = append(added, nftables.SetElement{Key: address.AsSlice(), Comment: domain})
		} else {
			added = append(added, nftables.SetElement{Key: address.AsSlice()})
		}
		if !slices.Contains(entry.domains, domain) {
			entry.domains = append(slices.Clip(entry.domains), domain)
		}
		resolved = append(resolved, entry)
	}
	excess := max(0, len(resolved)-maxResolved)
	if len(added) > 0 {
		if err := errors.Join(r.close(resolved[:excess]), r.conn.SetAddElements(r.resolvedSet, added), r.conn.Flush()); err != nil {
			return err
		}
	}
	r.resolved = resolved[excess:]
	return nil
}

func (r *rules) close(entries []resolvedAddress) error {
	if len(entries) == 0 {
		return nil
	}
	elements := make([]nftables.SetElement, len(entries))
	for i, entry := range entries {
		elements[i].Key = entry.address.AsSlice()
	}
	return r.conn.SetDeleteElements(r.resolvedSet, elements)
}
