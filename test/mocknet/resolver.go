package mocknet

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

const resolverAddress = "127.0.0.53"

// Names maps what the resolver knows, and every name beneath, to a mock host.
var Names = map[string]string{"one.test": Public, "two.test": Public2, "three.test": Public3, "private.test": Private}

// Resolver is the only one in /etc/resolv.conf, as systemd-resolved is on many hosts.
type Resolver struct{ asked sync.Map }

// Asked reports whether a query for the name has arrived.
func (r *Resolver) Asked(name string) bool {
	_, asked := r.asked.Load(name)
	return asked
}

func startResolver() (*Resolver, error) {
	conf := filepath.Join(os.TempDir(), "resolv.conf")
	if err := os.WriteFile(conf, []byte("nameserver "+resolverAddress+"\n"), 0o600); err != nil {
		return nil, err
	}
	resolver := &Resolver{}
	return resolver, errors.Join(resolver.listen(resolverAddress), unix.Mount(conf, "/etc/resolv.conf", "", unix.MS_BIND, ""))
}

func (r *Resolver) listen(address string) error {
	packets, err := net.ListenPacket("udp4", address+":53")
	if err == nil {
		go func() { _ = dns.ActivateAndServe(nil, packets, dns.HandlerFunc(r.answer)) }()
	}
	return err
}

func (r *Resolver) answer(w dns.ResponseWriter, query *dns.Msg) {
	question := query.Question[0]
	name := strings.ToLower(strings.TrimSuffix(question.Name, "."))
	r.asked.Store(name, true)
	reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
	for domain, address := range Names {
		if strings.HasSuffix("."+name, "."+domain) {
			reply.Rcode = dns.RcodeSuccess
			if question.Qtype == dns.TypeA {
				header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 60}
				reply.Answer = []dns.RR{&dns.A{Hdr: header, A: net.ParseIP(address)}}
			}
		}
	}
	_ = w.WriteMsg(reply)
}
