package bucketfs

import (
	"strings"
	"testing"
	"time"
)

const (
	giveAll  = `chown 7:8 "$f"; chmod 751 "$f"; touch -cd @9.05 "$f"`
	showAll  = `stat -c '%a %u:%g %.2Y'`
	allGiven = "751 7:8 9.05"
)

func TestAnOpenFileKeepsItsAttributes(t *testing.T) {
	p := newPlace(t)
	own := p.mount(t).sh(t, `give() { f=$1; `+giveAll+`; }
		exec 3>'a +%?é'; echo a >&3; give 'a +%?é'; exec 3>&-
		exec 3>b; echo b >&3; exec 4<b 3>&-; give b; exec 4<&-
		exec 3>c; give c; exec 3>&-
		exec 3>moved; echo d >&3; give moved; echo replaced >d; chmod 600 d; mv moved d; exec 3>&-
		python3 -c 'import os; e = os.open("e", os.O_CREAT | os.O_WRONLY); os.write(e, b"e\n"); os.chown(e, 7, 8); os.chmod(e, 0o751); os.utime(e, (9.05, 9.05))'
		`+showAll+` *`)
	const files = 5
	all := strings.TrimSpace(strings.Repeat(allGiven+"\n", files))
	want(t, "what this host sees", own, all)
	want(t, "what another sees", p.mount(t).sh(t, showAll+` *; cat *`), all+"\na\nb\nd\ne")
}

func TestAWriteChangesAGivenTime(t *testing.T) {
	p := newPlace(t)
	p.mount(t).sh(t, `f=f; echo a >f; `+giveAll+`; echo b >>f`)
	want(t, "the file", p.mount(t).sh(t, `stat -c '%a %u' f; find f -newermt @1000`), "751 7\nf")
}

func TestAttributesOutlastAStatThatCrossesTheirChange(t *testing.T) {
	p := newPlace(t)
	h := p.mount(t)
	h.lag.Store(int64(100 * time.Millisecond))
	const files = 6
	h.sh(t, `for f in {1..6}; do echo x >$f; while [ -e $f ]; do sleep 0.01; done & `+giveAll+`; mv $f moved$f; wait; done`)
	want(t, "the attributes", p.mount(t).sh(t, showAll+` *`)+"\n", strings.Repeat(allGiven+"\n", files))
}
