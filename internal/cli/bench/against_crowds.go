package bench

import (
	"slices"
	"time"
)

func createsAgainst(r *run) {
	r.against("100 creates", 3, 0.5, func(side *run) time.Duration {
		defer side.clear()
		r.sleep(2 * time.Second)
		return slices.Max(together(crowdSize, func(int) { side.exec(side.create(alwaysAwake), "python3 -V") }))
	})
}

func crowdAgainst(r *run) {
	crowds := makeOnBoth(r, func(side *run) []string { return side.crowd(crowdSize) })
	ids := crowds.now
	// CPU is counted until what follows the commands has ended too, and idle guests' is taken off.
	cpuOfEach := func(commands int, work func()) time.Duration {
		start, _ := r.usage(ids)
		length := timed(func() { work(); r.sleep(time.Second) })
		end, _ := r.usage(ids)
		idle := timed(func() { r.sleep(time.Second) })
		later, _ := r.usage(ids)
		return (end - start - time.Duration(float64(later-end)*length.Seconds()/idle.Seconds())) / time.Duration(commands)
	}
	var crowded, lone samples
	r.sleep(2 * time.Second)
	r.against("100 commands", 5, 0.3, func(side *run) (taken time.Duration) {
		commands := func() { taken = slices.Max(together(crowdSize, func(i int) { side.command((*crowds.of(side))[i]) })) }
		if side != r {
			commands()
			r.sleep(time.Second)
			return taken
		}
		crowded = append(crowded, cpuOfEach(crowdSize, commands))
		const few = crowdSize / 5
		lone = append(lone, cpuOfEach(few, func() {
			for _, id := range ids[len(lone)*few:][:few] {
				r.command(id)
				r.sleep(gap)
			}
		}))
		return taken
	})
	r.ratio(r.series("CPU of each of 100", crowded), r.series("CPU of a lone one", lone), 1.5)
}
