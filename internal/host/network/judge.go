package network

import (
	"fmt"

	"github.com/google/nftables"
)

// A judge marks each packet with what is to become of it. One with no mark goes straight on.
const (
	markRefused = iota + 1
	markDiverted
)

// quicPort carries HTTP/3, whose names the proxy cannot read. Clients that are refused there use TCP.
const quicPort = 443

// writeJudge makes the chain that applies a policy to the packets whose given side is the outside host.
func (r *rules) writeJudge(p *policy, host side) *nftables.Chain {
	chain := func(name string) *nftables.Chain { return r.chain(fmt.Sprint(name, host), "", nil, nil) }
	judge, open, closed := chain("judge"), chain("open"), chain("closed")
	refuse, divert := markAndReturn(markRefused), markAndReturn(markDiverted)

	r.rule(judge, host.in(r.guardedSet), refuse)
	r.rule(judge, host.in(r.allowedSet), goTo(open))
	for _, entry := range p.allowedPorts {
		r.rulesWithPorts(judge, host.within(entry.prefix), host.portIn(entry.ports), goTo(open))
	}
	r.rule(judge, host.in(r.deniedSet), goTo(closed))
	for _, entry := range p.deniedPorts {
		r.rulesWithPorts(judge, host.within(entry.prefix), host.portIn(entry.ports), goTo(closed))
	}
	r.rule(judge, goTo(open))

	if p.divertsAll {
		r.rule(open, isTCP, divert)
	}
	for _, port := range p.rewrites.Ports {
		r.rule(open, isTCP, host.portIs(port), divert)
		r.rule(open, isUDP, host.portIs(port), refuse)
	}

	// An address that is denied may still be that of an allowed name, which only the proxy can tell.
	for _, ports := range p.domainPorts() {
		r.rule(closed, isTCP, host.portIn(ports), host.in(r.resolvedSets[atSomePorts]), divert)
	}
	r.rule(closed, host.notIn(r.resolvedSets[wholly]), refuse)
	r.rule(closed, isTCP, divert)
	r.rule(closed, isUDP, host.portIs(quicPort), refuse)
	return judge
}

// rulesWithPorts adds a rule for each protocol that has ports.
func (t table) rulesWithPorts(chain *nftables.Chain, clauses ...clause) {
	for _, protocol := range []clause{isTCP, isUDP} {
		t.rule(chain, append([]clause{protocol}, clauses...)...)
	}
}
