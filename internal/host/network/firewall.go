package network

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const tcpOptionMSS = 2

// firewall is one server's table on the host. It is the same for any number of links.
type firewall struct {
	name   string
	prefix string
	opened addressSet
	// passedLegacy says that iptables-legacy has been given this server's rules.
	passedLegacy bool
	// confined is what the chain "confine" holds, if confinedKnown.
	confined      []hostDevice
	confinedKnown bool
}

func (f *firewall) install() error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	t := newTable(conn, f.name)
	conn.AddTable(t.Table)
	opened := t.rangeSet("opened")
	if err := t.fill(opened, f.opened); err != nil {
		return err
	}

	// This comes before any translation, so it also covers ports that Docker publishes.
	arriving := t.chain("arriving", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRaw)
	forHost := clause{&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true}, differs(native(unix.RTN_UNICAST))}
	t.rule(arriving, from(f.prefix), forHost, destination.notIn(opened), drop)
	t.rule(arriving, from(f.prefix), destination.within(transitRange), drop)

	forward := t.chain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityMangle)
	isSYN := clause{transport(tcpFlagsOffset, 1), masked([]byte{tcpSYN}), equals([]byte{tcpSYN})}
	clampMSS := clause{
		&expr.Rt{Register: 1, Key: expr.RtTCPMSS},
		&expr.Byteorder{SourceRegister: 1, DestRegister: 1, Op: expr.ByteorderHton, Len: 2, Size: 2},
		&expr.Exthdr{SourceRegister: 1, Op: expr.ExthdrOpTcpopt, Type: tcpOptionMSS, Offset: 2, Len: 2},
	}
	t.rule(forward, from(f.prefix), isTCP, isSYN, clampMSS)
	t.rule(forward, to(f.prefix), isTCP, isSYN, clampMSS)
	// What is not tracked would leave untranslated.
	t.rule(forward, from(f.prefix), isInvalid, drop)
	t.rule(forward, to(f.prefix), isReply, accept)
	t.rule(forward, to(f.prefix), drop)

	translate := t.chain("translate", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource)
	t.rule(translate, from(f.prefix), masq)

	if err := conn.Flush(); err != nil {
		return err
	}
	f.confinedKnown = false
	return f.followForwarding()
}

// repair puts the table back after another program has flushed the host's rules, and keeps up
// with its devices.
func (f *firewall) repair() error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	if _, err := conn.ListTableOfFamily(f.name, nftables.TableFamilyIPv4); err == nil {
		return f.followForwarding()
	}
	return f.install()
}

func (f *firewall) remove(ctx context.Context) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	// The rules stay if this fails, since they are what keeps the host from routing.
	if err := f.stopForwarding(conn); err != nil {
		return fmt.Errorf("stop forwarding: %w", err)
	}
	t := newTable(conn, f.name)
	conn.DelTable(conn.AddTable(t.Table)) // adding first makes it no error if the table is gone
	if err := errors.Join(conn.Flush(), f.leaveForeignChains(ctx)); err != nil {
		return fmt.Errorf("remove rules: %w", err)
	}
	return nil
}
