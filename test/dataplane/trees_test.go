package dataplane_test

import (
	"strings"
	"testing"
)

// The engine answers a stat of a file that it has not cached in another way than one of an open file.
func TestStatAgreesWithTheOpenFile(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.write("compare.py", strings.NewReader(`
import glob, os
for path in glob.glob("tree/*") + glob.glob("/usr/bin/[a-c]*"):
    by_name = os.stat(path)
    with open(path) as file:
        opened = os.fstat(file.fileno())
    for field in dir(opened):
        if field.startswith("st_") and getattr(by_name, field) != getattr(opened, field):
            print(path, field, getattr(by_name, field), getattr(opened, field))
`))
	const describe = "stat -c '%n %i %d %s %h %a %U %y %z' tree/*"
	before := b.exec(`mkdir tree closed; echo text > tree/a; ln tree/a tree/b; ln -s a tree/c; echo > tree/d; chmod 4751 tree/d
		touch closed/x; chmod 0 closed; ` + describe)
	// A save empties the cache.
	b.torpor("hibernate")
	equal(t, "files after a wake", b.exec(describe), before)
	equal(t, "refusals", b.exec(`for path in closed/x tree/a/ tree/a/x tree/none; do stat $path 2>&1 | sed 's/.*: //'; done`),
		"Permission denied\nNot a directory\nNot a directory\nNo such file or directory")
	equal(t, "another link of a file that is being written", b.exec(`exec 3>>tree/a; echo more >&3; [ "$(stat -c '%s %y' tree/b)" = "$(stat -c '%s %y' tree/a)" ] && stat -c %s tree/b`), "10")
	b.torpor("hibernate")
	equal(t, "differences", b.exec("python3 compare.py"), "")
}
