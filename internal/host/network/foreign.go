package network

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
)

// passForeignChains lets this server's links through forward chains that drop by default, as
// Docker's and ufw's do: an accept in Torpor's own table cannot override those. The rules go last, or
// before a last rule that refuses everything, so that whatever the operator drops by name stays dropped.
func (f *firewall) passForeignChains(ctx context.Context) error {
	err := f.eachForwardChain(func(conn *nftables.Conn, chain *nftables.Chain, ours, others []*nftables.Rule) error {
		if len(ours) > 0 || chain.Table.Name == firewalldTable {
			return nil
		}
		for _, match := range []clause{from(f.prefix), to(f.prefix)} {
			pass := &nftables.Rule{Table: chain.Table, Chain: chain, Exprs: slices.Concat(match, accept), UserData: f.comment()}
			if last := len(others) - 1; last >= 0 && refusesAll(others[last]) {
				pass.Position = others[last].Handle
				conn.InsertRule(pass)
			} else if chain.Policy != nil && *chain.Policy == nftables.ChainPolicyDrop {
				conn.AddRule(pass)
			}
		}
		return nil
	})
	if !f.passedLegacy && hasLegacyFilter() {
		f.passedLegacy = true
		for _, direction := range []string{"-i", "-o"} {
			if f.legacy(ctx, "-C", direction) != nil {
				err = errors.Join(err, f.legacy(ctx, "-A", direction))
			}
		}
	}
	return err
}

// refusesAll recognises a rule such as `iptables -A FORWARD -j REJECT`.
func refusesAll(rule *nftables.Rule) (refuses bool) {
	for _, step := range rule.Exprs {
		switch step := step.(type) {
		case *expr.Counter, *expr.Log:
		case *expr.Reject:
			refuses = true
		case *expr.Target:
			refuses = step.Name == "REJECT"
		case *expr.Verdict:
			refuses = step.Kind == expr.VerdictDrop
		default:
			return false
		}
	}
	return refuses
}

func (f *firewall) leaveForeignChains(ctx context.Context) error {
	if f.passedLegacy {
		_, _ = f.legacy(ctx, "-D", "-i"), f.legacy(ctx, "-D", "-o") // they may have been flushed
	}
	return f.eachForwardChain(func(conn *nftables.Conn, _ *nftables.Chain, ours, _ []*nftables.Rule) (err error) {
		for _, rule := range ours {
			err = errors.Join(err, conn.DelRule(rule))
		}
		return err
	})
}

func (f *firewall) comment() []byte { return userdata.AppendString(nil, userdata.TypeComment, f.name) }

// eachForwardChain calls change for each chain that sees forwarded IPv4, with this server's rules
// in that chain and the others. It then commits what change has queued.
func (f *firewall) eachForwardChain(change func(conn *nftables.Conn, chain *nftables.Chain, ours, others []*nftables.Rule) error) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	chains, err := conn.ListChains()
	if err != nil {
		return err
	}
	for _, chain := range chains {
		seesIPv4 := chain.Table.Family == nftables.TableFamilyIPv4 || chain.Table.Family == nftables.TableFamilyINet
		if !seesIPv4 || chain.Hooknum == nil || *chain.Hooknum != *nftables.ChainHookForward || strings.HasPrefix(chain.Table.Name, "torpor-") {
			continue
		}
		rules, chainErr := conn.GetRules(chain.Table, chain)
		if chainErr == nil {
			isOurs := func(rule *nftables.Rule) bool { return bytes.Equal(rule.UserData, f.comment()) }
			ours := slices.DeleteFunc(slices.Clone(rules), func(rule *nftables.Rule) bool { return !isOurs(rule) })
			chainErr = errors.Join(change(conn, chain, ours, slices.DeleteFunc(rules, isOurs)), conn.Flush())
		}
		if chainErr != nil {
			err = errors.Join(err, fmt.Errorf("chain %s of table %s: %w", chain.Name, chain.Table.Name, chainErr))
		}
	}
	return err
}

// hasLegacyFilter reports whether the host filters with the kernel's older tables, which netlink cannot reach.
func hasLegacyFilter() bool {
	names, _ := os.ReadFile("/proc/thread-self/net/ip_tables_names")
	return slices.Contains(strings.Fields(string(names)), "filter")
}

func (f *firewall) legacy(ctx context.Context, action, direction string) error {
	program, err := exec.LookPath("iptables-legacy")
	if err != nil {
		program = "iptables"
	}
	command := exec.CommandContext(ctx, program, "-w", "5", action, "FORWARD", direction, f.prefix+"+", "-j", "ACCEPT")
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(output))
	}
	return nil
}
