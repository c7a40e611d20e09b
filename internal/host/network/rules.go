package network

import (
	"errors"
	"net/netip"
	"os"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
)

// Limits on one guest, so that it cannot fill the host's connection table or busy the server.
const (
	maxConnections       = 4096
	connectionsPerSecond = 500
	connectionBurst      = 2000
	dnsPacketsPerSecond  = 500
	dnsPacketBurst       = 1000
)

// batchBytes is room for the longest change of rules, and for the kernel's answers to it.
const batchBytes = 2 << 20

// rules is the table in a link's router. Addresses are checked on every packet rather than once
// a connection, so a change applies to connections that are open.
type rules struct {
	table
	gate                              *nftables.Chain
	guardedSet, allowedSet, deniedSet *nftables.Set
	// resolvedSets hold the addresses that have at least each opening.
	resolvedSets map[opening]*nftables.Set
	flowSets     [flowSetCount]*nftables.Set

	guarded  addressSet
	policy   *policy
	resolved map[netip.Addr]*resolvedAddress
	flows    map[trackedKey]*flow
}

// openRules writes the whole table, over that of an earlier server if there is one.
func openRules(router *os.File, guarded addressSet, policy *policy) (*rules, error) {
	r := &rules{table: newTable(nil, "torpor"), guarded: guarded, resolved: map[netip.Addr]*resolvedAddress{}, flows: map[trackedKey]*flow{}}
	if err := r.connect(router); err != nil {
		return nil, err
	}
	r.guardedSet, r.allowedSet, r.deniedSet = r.rangeSet("guarded"), r.rangeSet("allowed"), r.rangeSet("denied")
	r.resolvedSets = map[opening]*nftables.Set{
		atSomePorts: {Table: r.Table, Name: "resolved", KeyType: nftables.TypeIPAddr},
		wholly:      {Table: r.Table, Name: "wholly", KeyType: nftables.TypeIPAddr},
	}
	r.flowSets = [...]*nftables.Set{sentFlows: r.flowSet("sent"), receivedFlows: r.flowSet("received"), refusedFlows: r.flowSet("refused")}
	if err := r.write(policy); err != nil {
		r.disconnect()
		return nil, err
	}
	return r, nil
}

func (r *rules) connect(router *os.File) (err error) {
	r.conn, err = nftables.New(nftables.AsLasting(), nftables.WithNetNSFd(int(router.Fd())), nftables.WithSockOptions(func(socket *netlink.Conn) error {
		return errors.Join(socket.SetReadBuffer(batchBytes), socket.SetWriteBuffer(batchBytes))
	}))
	return err
}

func (r *rules) disconnect() {
	if r.conn != nil {
		_ = r.conn.CloseLasting()
		r.conn = nil
	}
}

func (r *rules) write(policy *policy) error {
	if _, err := r.conn.ListTableOfFamily(r.Name, r.Family); err == nil {
		if err := r.recallResolved(); err != nil {
			return err
		}
	}
	r.conn.AddTable(r.Table)
	err := r.fill(r.guardedSet, r.guarded)
	for _, set := range r.resolvedSets {
		err = errors.Join(err, r.fill(set, nil))
	}
	for _, set := range r.flowSets {
		err = errors.Join(err, addSet(r.conn, set, nil))
	}
	if err := errors.Join(err, r.fillLists(policy)); err != nil {
		return err
	}
	r.gate = r.chain("gate", "", nil, nil)
	r.writeEdges()
	r.writeForwarding(r.writeJudge(policy, destination), r.writeJudge(policy, source))
	return r.flushPolicy(policy)
}

func (r *rules) writeEdges() {
	// The server's connections are not tracked, so that nothing the guest does can crowd them out.
	arriving := r.chain("arriving", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRaw)
	r.rule(arriving, jump(r.gate))
	r.rule(arriving, from(gatewayDevice), source.isNot(guestAddress), drop)
	r.rule(arriving, destination.is(gatewayAddress), destination.portIs(dnsPort), fasterThan(dnsPacketsPerSecond, dnsPacketBurst), drop)
	r.rule(arriving, destination.is(gatewayAddress), destination.portIs(proxyPort), drop)
	r.rule(arriving, destination.is(gatewayAddress), noTrack)
	// The agent trusts the gateway's address.
	r.rule(arriving, from(uplinkDevice), source.is(gatewayAddress), drop)

	sending := r.chain("sending", nftables.ChainTypeFilter, nftables.ChainHookOutput, nftables.ChainPriorityRaw)
	r.rule(sending, jump(r.gate))
	// The proxy's packets are tracked, so that they get back the address that the guest dialled.
	r.rule(sending, isTCP, source.portIs(proxyPort), accept)
	r.rule(sending, source.is(gatewayAddress), isTCP, noTrack)

	translate := r.chain("translate", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource)
	r.rule(translate, to(uplinkDevice), masq)
}

func (r *rules) writeForwarding(judgeSent, judgeReceived *nftables.Chain) {
	countSent, countReceived := r.writeCounter(sentFlows, destination), r.writeCounter(receivedFlows, source)
	countRefused := r.writeCounter(refusedFlows, destination)
	refuse := r.chain("refuse", "", nil, nil)
	r.rule(refuse, slowerThan(refusalsPerSecond, refusalBurst), jump(countRefused))
	r.rule(refuse, isTCP, resetTCP)
	r.rule(refuse, rejectICMP)

	// A guest that only reads would wait for ever. So TCP still arrives, and the guest's
	// acknowledgement draws the reset.
	cut := r.chain("cut", "", nil, nil)
	r.rule(cut, isTCP, accept)
	r.rule(cut, drop)

	limit := r.chain("limit", "", nil, nil)
	r.rule(limit, fasterThan(connectionsPerSecond, connectionBurst), drop)
	r.rule(limit, clause{&expr.Connlimit{Count: maxConnections, Flags: expr.NFT_CONNLIMIT_F_INV}}, jump(refuse))

	judging := r.chain("judging", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityMangle)
	r.rule(judging, from(gatewayDevice), jump(judgeSent))
	divert := r.chain("divert", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest)
	r.rule(divert, isTCP, hasMark(markDiverted), redirect(proxyPort))
	input := r.chain("input", nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainPriorityFilter)
	r.rule(input, isNew, jump(limit))

	// A packet that is marked for the proxy and comes here all the same is of a connection from before those rules.
	outbound := r.chain("outbound", "", nil, nil)
	r.rule(outbound, isMarked, jump(refuse))
	r.rule(outbound, isInvalid, drop)
	r.rule(outbound, isNew, jump(limit))
	r.rule(outbound, jump(countSent))
	r.rule(outbound, accept)

	forward := r.chain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter)
	r.rule(forward, from(gatewayDevice), jump(outbound))
	// Errors such as "packet too big" come from routers on the way, whatever their address.
	r.rule(forward, inState(expr.CtStateBitRELATED), accept)
	r.rule(forward, isReply, jump(judgeReceived))
	r.rule(forward, isReply, isMarked, jump(cut))
	r.rule(forward, isReply, jump(countReceived))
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

func (r *rules) setPolicy(next *policy) error {
	if err := r.fillLists(next); err != nil {
		return err
	}
	r.writeJudge(next, destination)
	r.writeJudge(next, source)
	return r.flushPolicy(next)
}

func (r *rules) fillLists(p *policy) error {
	return errors.Join(r.fill(r.allowedSet, p.allowed), r.fill(r.deniedSet, p.denied))
}

// flushPolicy sends the queued rules of a policy, with the addresses that its domains open.
func (r *rules) flushPolicy(next *policy) error {
	openings := map[netip.Addr]opening{}
	for address, entry := range r.resolved {
		openings[address], _ = entry.widest(next)
	}
	err := r.flushWithOpenings(openings, next)
	if err == nil {
		r.policy = next
	}
	return err
}
