package network

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"strconv"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"torpor/internal/sandbox"
)

// The connections that the proxy never sees are counted by the kernel, in three sets of the router. Each has a counter
// for each flow. They cost no goroutine, and go on counting while the server is down.
const (
	sentFlows = iota
	receivedFlows
	refusedFlows
	flowSetCount
)

const (
	// flowLifetime is far longer than any flow stays in a set. What is left of it tells when the flow began.
	flowLifetime = 30 * 24 * time.Hour
	// flowIdleTime is how long a flow may be silent before it is removed. It counts as a new one if it then goes on.
	flowIdleTime = 30 * time.Second
	// clockSlack covers the kernel's coarse clock, by which a flow can seem to begin before the lookup that led to it.
	clockSlack = 20 * time.Millisecond

	refusalsPerSecond = 100
	refusalBurst      = 500
)

// flowKey is the host's address, the protocol, the guest's port and the host's, each padded to four bytes.
type flowKey [16]byte

// flow is what the journal has been told of one flowKey.
type flow struct {
	line     sandbox.Attempt
	bytes    [flowSetCount]uint64
	activeAt time.Time
}

type trackedKey struct {
	flowKey
	refused bool
}

func (t table) flowSet(name string) *nftables.Set {
	key := nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeInetProto, nftables.TypeInetService, nftables.TypeInetService)
	return &nftables.Set{Table: t.Table, Name: name, KeyType: key, Dynamic: true, HasTimeout: true, Timeout: flowLifetime}
}

// writeCounter makes the chain that counts a packet in one of the sets.
func (r *rules) writeCounter(kind int, host side) *nftables.Chain {
	const first = unix.NFT_REG32_00
	set := r.flowSets[kind]
	port := func(of side, register uint32) expr.Any {
		return &expr.Payload{DestRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: of.portOffset(), Len: 2}
	}
	where := clause{host.load(), &expr.Meta{Key: expr.MetaKeyL4PROTO, Register: first + 1}}
	count := clause{&expr.Dynset{SrcRegKey: 1, SetName: set.Name, SetID: set.ID, Operation: unix.NFT_DYNSET_OP_ADD, Exprs: []expr.Any{&expr.Counter{}}}}
	chain := r.chain("count-"+set.Name, "", nil, nil)
	r.rulesWithPorts(chain, where, clause{port(host.other(), first+2), port(host, first+3)}, count, back)
	// Other protocols' first bytes may differ in each packet, and would fill the set.
	r.rule(chain, where, clause{&expr.Immediate{Register: first + 2, Data: make([]byte, 8)}}, count)
	return chain
}

func (k flowKey) attempt() sandbox.Attempt {
	protocol, known := map[byte]string{unix.IPPROTO_TCP: "tcp", unix.IPPROTO_UDP: "udp", unix.IPPROTO_ICMP: "icmp"}[k[4]]
	if !known {
		protocol = strconv.Itoa(int(k[4]))
	}
	return sandbox.Attempt{Protocol: protocol, Address: k.address().String(), Port: int(binary.BigEndian.Uint16(k[12:]))}
}

func (k flowKey) address() netip.Addr { return netip.AddrFrom4([4]byte(k[:4])) }

// readFlows tells the journal what the kernel has counted since the last call. Flows that began before known are
// in the record already, from an earlier server.
func (r *rules) readFlows(j *journal, known time.Time) error {
	var listed [flowSetCount][]trackedKey
	for kind, set := range r.flowSets {
		asked := time.Now()
		elements, err := r.conn.GetSetElements(set)
		if err != nil {
			return err
		}
		for _, element := range elements {
			if len(element.Key) == len(flowKey{}) && element.Counter != nil {
				key := trackedKey{flowKey(element.Key), kind == refusedFlows}
				listed[kind] = append(listed[kind], key)
				r.noteFlow(j, key, kind, element.Counter.Bytes, asked.Add(element.Expires-flowLifetime), known)
			}
		}
	}
	return r.removeIdleFlows(listed)
}

func (r *rules) noteFlow(j *journal, key trackedKey, kind int, bytes uint64, began, known time.Time) {
	f := r.flows[key]
	if f == nil {
		attempt := key.attempt()
		attempt.Time, attempt.Refused = began, key.refused
		if names := r.namesOf(key.address(), began.Add(clockSlack)); len(names) > 0 {
			attempt.Name = names[0]
		}
		f = &flow{line: lineOf(attempt)}
		if !began.Before(known) {
			f.line = j.Record(attempt)
		}
		r.flows[key] = f
	}
	if bytes == f.bytes[kind] {
		return
	}
	added := int64(bytes) - int64(f.bytes[kind])
	if added < 0 { // The flow has outlived its element.
		added = int64(bytes)
	} else if f.bytes[kind] == 0 && began.Before(known) {
		added = 0
	}
	f.bytes[kind], f.activeAt = bytes, time.Now()
	switch {
	case added == 0:
	case kind == sentFlows:
		j.Amend(sandbox.Connection{Attempt: f.line, Sent: added})
	case kind == receivedFlows:
		j.Amend(sandbox.Connection{Attempt: f.line, Received: added})
	}
}

func (r *rules) removeIdleFlows(listed [flowSetCount][]trackedKey) (err error) {
	idleSince := time.Now().Add(-flowIdleTime)
	for kind, keys := range listed {
		var idle []nftables.SetElement
		for _, key := range keys {
			if r.flows[key].activeAt.Before(idleSince) {
				idle = append(idle, nftables.SetElement{Key: key.flowKey[:]})
			}
		}
		err = errors.Join(err, r.change(r.flowSets[kind], nil, idle))
	}
	if err := errors.Join(err, r.conn.Flush()); err != nil {
		return err
	}
	for key, f := range r.flows {
		if f.activeAt.Before(idleSince) {
			delete(r.flows, key)
		}
	}
	return nil
}
