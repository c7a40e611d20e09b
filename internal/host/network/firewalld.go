package network

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

const firewalldTable = "firewalld"

// CheckFirewalld names the cure if firewalld runs and has no zone for the links' addresses. Its
// zones reject what the host forwards, and recent versions let no other program change its table.
func CheckFirewalld() error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	chains, err := conn.ListChainsOfTableFamily(nftables.TableFamilyINet)
	if err != nil {
		return err
	}
	chains = slices.DeleteFunc(chains, func(chain *nftables.Chain) bool {
		return chain.Table.Name != firewalldTable || !strings.HasPrefix(chain.Name, "filter_FORWARD")
	})
	for _, chain := range chains {
		rules, err := conn.GetRules(chain.Table, chain)
		if err != nil || slices.ContainsFunc(rules, namesLinks) {
			return err
		}
	}
	if len(chains) == 0 {
		return nil
	}
	return fmt.Errorf("firewalld rejects sandboxes' connections to the internet: run "+
		"`firewall-cmd --permanent --zone=trusted --add-source=%s && firewall-cmd --reload`", transitRange)
}

// namesLinks reports whether a rule compares with the links' range, of which nft keeps only the leading bytes.
func namesLinks(rule *nftables.Rule) bool {
	return slices.ContainsFunc(rule.Exprs, func(step expr.Any) bool {
		compared, ok := step.(*expr.Cmp)
		return ok && len(compared.Data) >= 2 && bytes.HasPrefix(transitRange.Addr().AsSlice(), compared.Data)
	})
}
