package template

import "testing"

func FuzzReference(f *testing.F) {
	for _, text := range []string{"web", "Team/Web:V1", "a/b/c:d:e", "../x"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ref := parseReference(text)
		tags, err := cleanTags([]string{ref.tagOrDefault()})
		if err != nil || validateName(ref, "Team") != nil {
			return
		}
		want := reference{team: "Team", name: ref.name, tag: tags[0]}
		if got := parseReference("Team/" + want.name + ":" + want.tag); got != want {
			t.Errorf("%q builds %+v, whose full name means %+v", text, want, got)
		}
	})
}
