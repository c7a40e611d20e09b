package bench

import (
	"slices"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
)

// speedUp divides both the gaps of the replay and the sandbox's default clocks.
const speedUp = 15

// replay runs an agent's half hour: 40 tool calls, in pairs, with 20 gaps to think in. A second
// sandbox that never sleeps gets the same calls, and the difference is what sleep cost.
func replay(r *run) {
	const toolCall = `echo "$RANDOM" >> notes.txt && grep -c . notes.txt`
	short, medium, long := 30*time.Second, 90*time.Second, 5*time.Minute
	gaps := slices.Repeat([]time.Duration{short, short, medium, short, short, medium, short, short, medium, long}, 2)
	sleeper := r.create(apiv1.Policy{
		AutoPause:      (sandbox.DefaultPolicy.AutoPause / speedUp).String(),
		HibernateAfter: (sandbox.DefaultPolicy.HibernateAfter / speedUp).String(),
	})
	awake := r.create(alwaysAwake)
	var slept, stayed samples
	for i := range r.rounds(len(gaps)) {
		r.sleep(gaps[i] / speedUp)
		for range 2 {
			inTurn(i, func() { slept.time(func() { r.exec(sleeper, toolCall) }) }, func() { stayed.time(func() { r.exec(awake, toolCall) }) })
		}
	}
	r.series("call, default clocks", slept)
	r.series("call, never asleep", stayed)
	var added time.Duration
	for i := range slept {
		added += slept[i] - stayed[i]
	}
	r.atMost("wait that sleep added in all", added.Seconds(), 0.25, "s")
	r.hibernate(sleeper) // This makes the meter take its last sample.
	usage, err := apiv1.Decode[apiv1.UsageReport](r.server.api.GetUsage(r.ctx, &apiv1.GetUsageParams{Sandbox: sleeper}))
	r.ok(err)
	r.figure("wakes", float64(usage.Total.Wakes), "")
	r.figure("wall time, at 15 times the speed", usage.Total.WallSeconds, "s")
	r.figure("awake", usage.Total.RunningSeconds, "s")
	r.figure("metered CPU", usage.Total.CPUSeconds, "s")
}
