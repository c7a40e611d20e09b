package sandbox

import (
	"testing"
	"time"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func TestRuntimeIsSpentOnlyWhileRunning(t *testing.T) {
	sb := Sandbox{Policy: Policy{MaxRuntime: time.Hour}, RuntimeLeft: time.Hour}
	sb.Enter(Running, CauseUser, noon)
	sb.Enter(Paused, CauseIdle, noon.Add(10*time.Minute))
	sb.Enter(Hibernated, CauseIdle, noon.Add(5*time.Hour))
	if want := noon.Add(10 * time.Minute); !sb.AsleepSince.Equal(want) {
		t.Errorf("asleep since %v, want %v", sb.AsleepSince, want)
	}
	sb.Enter(Running, CauseRequest, noon.Add(9*time.Hour))
	for after, want := range map[time.Duration]time.Duration{20 * time.Minute: 30 * time.Minute, 2 * time.Hour: 0} {
		if got := sb.RuntimeLeftAt(sb.StateSince.Add(after)); got != want {
			t.Errorf("%v after the wake, %v is left, want %v", after, got, want)
		}
	}
}

func TestAutoDeleteWaitsForTheTimeoutAndGivesNotice(t *testing.T) {
	const week = 7 * 24 * time.Hour
	sb := Sandbox{Policy: Policy{AutoDelete: week}, Timeout: Timeout{EndAt: noon.Add(time.Hour)}, DeleteAnnounced: true}
	sb.MarkUsed(noon)
	if want := noon.Add(time.Hour + week); !sb.DeleteAt.Equal(want) || !sb.RetentionAt().Equal(want.Add(-24*time.Hour)) {
		t.Errorf("deleted at %v with notice at %v, want %v and a day before", sb.DeleteAt, sb.RetentionAt(), want)
	}
	sb.Policy = DefaultPolicy
	if sb.MarkUsed(noon); !sb.DeleteAt.IsZero() {
		t.Errorf("deleted at %v by default", sb.DeleteAt)
	}
}
