package cli

import "testing"

func TestALeadingZeroDoesNotMakeANumberOctal(t *testing.T) {
	serve, _, err := (&app{}).rootCommand().Find([]string{"serve"})
	if err == nil {
		err = serve.ParseFlags([]string{"--pool", "010"})
	}
	if err != nil {
		t.Fatal(err)
	}
	if got := serve.Flag("pool").Value.String(); got != "10" {
		t.Errorf("--pool 010 was read as %s", got)
	}
}
