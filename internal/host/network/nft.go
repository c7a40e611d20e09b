package network

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"sync"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// clause is one match or action of an nftables rule.
type clause = []expr.Any

// side is the offset of an address in the IPv4 header.
type side uint32

const (
	source      side = 12
	destination side = 16

	tcpFlagsOffset = 13
	tcpSYN         = 0x02
	icmpPortClosed = 3
)

var (
	accept  = clause{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop    = clause{&expr.Verdict{Kind: expr.VerdictDrop}}
	back    = clause{&expr.Verdict{Kind: expr.VerdictReturn}}
	noTrack = clause{&expr.Notrack{}}
	masq    = clause{&expr.Masq{}}

	isTCP      = clause{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals([]byte{unix.IPPROTO_TCP})}
	isUDP      = clause{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals([]byte{unix.IPPROTO_UDP})}
	isMarked   = clause{&expr.Meta{Key: expr.MetaKeyMARK, Register: 1}, differs(native(0))}
	resetTCP   = clause{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}
	rejectICMP = clause{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: icmpPortClosed}}

	isNew     = inState(expr.CtStateBitNEW)
	isInvalid = inState(expr.CtStateBitINVALID)
	isReply   = inState(expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED)
)

func equals(data []byte) expr.Any  { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data} }
func differs(data []byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: data} }

func masked(mask []byte) expr.Any {
	size := uint32(len(mask))
	return &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: size, Mask: mask, Xor: make([]byte, size)}
}

func native(value uint32) []byte { return binary.NativeEndian.AppendUint32(nil, value) }

// from and to match devices by the start of their name.
func from(device string) clause {
	return clause{&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1}, equals([]byte(device))}
}

func to(device string) clause {
	return clause{&expr.Meta{Key: expr.MetaKeyOIFNAME, Register: 1}, equals([]byte(device))}
}

func (s side) load() expr.Any {
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: uint32(s), Len: 4}
}

func (s side) is(address netip.Addr) clause    { return clause{s.load(), equals(address.AsSlice())} }
func (s side) isNot(address netip.Addr) clause { return clause{s.load(), differs(address.AsSlice())} }

func (s side) within(prefix netip.Prefix) clause {
	return clause{s.load(), masked(ipNet(prefix).Mask), equals(prefix.Addr().AsSlice())}
}

func (s side) in(set *nftables.Set) clause {
	return clause{s.load(), &expr.Lookup{SourceRegister: 1, SetName: set.Name}}
}

func (s side) notIn(set *nftables.Set) clause {
	return clause{s.load(), &expr.Lookup{SourceRegister: 1, SetName: set.Name, Invert: true}}
}

func transport(offset, size uint32) expr.Any {
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: size}
}

func (s side) other() side { return source + destination - s }

// portOffset is the same in TCP's header and in UDP's.
func (s side) portOffset() uint32 { return uint32(s-source) / 2 }

func portBytes(port uint16) []byte { return binary.BigEndian.AppendUint16(nil, port) }

func (s side) portIs(port uint16) clause {
	return clause{transport(s.portOffset(), 2), equals(portBytes(port))}
}

func (s side) portIn(ports portRange) clause {
	return clause{transport(s.portOffset(), 2), &expr.Range{Op: expr.CmpOpEq, Register: 1, FromData: portBytes(ports.first), ToData: portBytes(ports.last)}}
}

func hasMark(mark uint32) clause {
	return clause{&expr.Meta{Key: expr.MetaKeyMARK, Register: 1}, equals(native(mark))}
}

func markAndReturn(mark uint32) clause {
	return slices.Concat(clause{&expr.Immediate{Register: 1, Data: native(mark)}, &expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1}}, back)
}

func redirect(port uint16) clause {
	return clause{&expr.Immediate{Register: 1, Data: portBytes(port)}, &expr.Redir{RegisterProtoMin: 1, Flags: unix.NF_NAT_RANGE_PROTO_SPECIFIED}}
}

func inState(states uint32) clause {
	return clause{&expr.Ct{Key: expr.CtKeySTATE, Register: 1}, masked(native(states)), differs(native(0))}
}

func fasterThan(perSecond uint64, burst uint32) clause {
	return clause{&expr.Limit{Type: expr.LimitTypePkts, Rate: perSecond, Unit: expr.LimitTimeSecond, Burst: burst, Over: true}}
}

func slowerThan(perSecond uint64, burst uint32) clause {
	return clause{&expr.Limit{Type: expr.LimitTypePkts, Rate: perSecond, Unit: expr.LimitTimeSecond, Burst: burst}}
}

func goTo(chain *nftables.Chain) clause {
	return clause{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain.Name}}
}

func jump(chain *nftables.Chain) clause {
	return clause{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain.Name}}
}

// table queues changes to one table. The kernel applies all that a Flush sends, or none.
type table struct {
	conn *nftables.Conn
	*nftables.Table
}

func newTable(conn *nftables.Conn, name string) table {
	return table{conn, &nftables.Table{Name: name, Family: nftables.TableFamilyIPv4}}
}

// chain makes a chain, or empties the one that is there.
func (t table) chain(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority) *nftables.Chain {
	chain := t.conn.AddChain(&nftables.Chain{Table: t.Table, Name: name, Type: kind, Hooknum: hook, Priority: priority})
	t.conn.FlushChain(chain)
	return chain
}

func (t table) rule(chain *nftables.Chain, clauses ...clause) {
	t.conn.AddRule(&nftables.Rule{Table: t.Table, Chain: chain, Exprs: slices.Concat(clauses...)})
}

func (t table) rangeSet(name string) *nftables.Set {
	return &nftables.Set{Table: t.Table, Name: name, KeyType: nftables.TypeIPAddr, Interval: true}
}

// fill makes a set of ranges, or replaces what it holds.
func (t table) fill(set *nftables.Set, addresses addressSet) error {
	if err := addSet(t.conn, set, nil); err != nil {
		return err
	}
	t.conn.FlushSet(set)
	key := func(address uint64) []byte { return binary.BigEndian.AppendUint64(nil, address)[4:] }
	// One message holds 64 KiB.
	for spans := range slices.Chunk(addresses, 512) {
		var elements []nftables.SetElement
		for _, span := range spans {
			elements = append(elements, nftables.SetElement{Key: key(span.start)})
			if span.end < addressCount {
				elements = append(elements, nftables.SetElement{Key: key(span.end), IntervalEnd: true})
			}
		}
		if err := t.conn.SetAddElements(set, elements); err != nil {
			return err
		}
	}
	return nil
}

// change adds and removes single elements of a set.
func (t table) change(set *nftables.Set, added, removed []nftables.SetElement) (err error) {
	const perMessage = 256
	for elements := range slices.Chunk(removed, perMessage) {
		err = errors.Join(err, t.conn.SetDeleteElements(set, elements))
	}
	for elements := range slices.Chunk(added, perMessage) {
		err = errors.Join(err, t.conn.SetAddElements(set, elements))
	}
	return err
}

// setIDs guards the counter from which the library numbers the sets of all connections.
var setIDs sync.Mutex

func addSet(conn *nftables.Conn, set *nftables.Set, elements []nftables.SetElement) error {
	setIDs.Lock()
	defer setIDs.Unlock()
	return conn.AddSet(set, elements)
}
