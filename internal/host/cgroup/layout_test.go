package cgroup

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
)

func TestFindLayout(t *testing.T) {
	v1 := func(controllers string) *mountinfo.Info {
		return &mountinfo.Info{Root: "/", Mountpoint: "/c/" + controllers, FSType: "cgroup", VFSOptions: "rw," + controllers}
	}
	v2 := func(root string) []*mountinfo.Info {
		return []*mountinfo.Info{{Root: root, Mountpoint: "/c", FSType: "cgroup2"}}
	}
	hybrid := append(v2("/"), v1("cpu,cpuacct"), v1("memory"), v1("freezer"), v1("pids"))
	const onHybrid = "4:cpu,cpuacct:/a\n3:memory:/b\n2:freezer:/\n1:pids:/a\n0::/a\n"
	for _, test := range []struct {
		name               string
		mounts             []*mountinfo.Info
		membership, chosen string
		want               []string
		wantError          string
	}{
		{name: "hybrid", mounts: hybrid, membership: onHybrid, chosen: "/ignored",
			want: []string{"/c/cpu,cpuacct/a", "/c/freezer", "/c/memory/b", "/c/pids/a"}},
		{name: "v1 without pids", mounts: hybrid[:4], membership: onHybrid, wantError: "pids"},
		{name: "v2", mounts: v2("/"), membership: "0::/user.slice/a:b.scope\n", want: []string{"/c/user.slice/a:b.scope"}},
		{name: "v2, restarted from the leaf", mounts: v2("/"), membership: "0::/s/" + leafName + "\n", want: []string{"/c/s"}},
		{name: "v2, parent chosen", mounts: v2("/"), membership: "0::/s\n", chosen: "../t", want: []string{"/c/t"}},
		{name: "container without a namespace", mounts: v2("/docker/1"), membership: "0::/docker/1\n", want: []string{"/c"}},
		{name: "outside the mount", mounts: v2("/docker/1"), membership: "0::/docker/12\n", wantError: "not mounted"},
	} {
		t.Run(test.name, func(t *testing.T) {
			got, err := findLayout(test.mounts, test.membership, test.chosen)
			if test.wantError != "" {
				if err == nil || !strings.Contains(err.Error(), test.wantError) {
					t.Fatalf("error = %v, want %q", err, test.wantError)
				}
				return
			}
			if err != nil || !slices.Equal(got.parent.dirs(), test.want) {
				t.Fatalf("parent = %v, %v; want %v", got.parent.dirs(), err, test.want)
			}
		})
	}
}

func FuzzRef(f *testing.F) {
	f.Add((&Group{place: place{memory: "/c/" + treePrefix + "1/a b", pids: "/d/" + treePrefix + "1/a&b"}}).Ref())
	f.Fuzz(func(t *testing.T, ref string) {
		found, err := parseRef(ref)
		if err != nil {
			return
		}
		for _, dir := range found {
			if !strings.Contains("/"+dir, "/"+treePrefix) {
				t.Errorf("%q names %s, which is no sandbox's", ref, dir)
			}
		}
		if again, err := parseRef((&Group{place: found}).Ref()); err != nil || !maps.Equal(again, found) {
			t.Errorf("%v is read back as %v, %v", found, again, err)
		}
	})
}
