package lease

import (
	"math/rand/v2"
	"testing"
	"time"
)

// clock is one machine's. It has its own start and its own rate.
type clock struct {
	offset time.Duration
	rate   float64
}

func newClock(r *rand.Rand) clock {
	slew := []float64{-0.5, 0.5, r.Float64() - 0.5}[r.IntN(3)] / drift
	return clock{upTo(r, 1000*time.Hour), 1 + slew}
}

func (c clock) at(real time.Duration) Instant {
	return Instant(c.offset + time.Duration(float64(real)*c.rate))
}

func (c clock) when(i Instant) time.Duration {
	return time.Duration(float64(time.Duration(i)-c.offset) / c.rate)
}

func upTo(r *rand.Rand, most time.Duration) time.Duration {
	return time.Duration(r.Int64N(int64(most)))
}

// delay is mostly next to nothing, which is the hard case, and now and then longer than a lease.
func delay(r *rand.Rand, length time.Duration) time.Duration {
	return upTo(r, []time.Duration{time.Microsecond, time.Microsecond, length / 10, 2 * length}[r.IntN(4)])
}

// rules are the two choices that a user of the package could get wrong.
type rules struct {
	grant func(asked, answered Instant, length time.Duration) End
	wait  func(length time.Duration) time.Duration
}

var right = rules{func(asked, _ Instant, length time.Duration) End { return Grant(asked, length) }, Wait}

// overlap plays a history in which a holder renews until a quorum records that it may not.
// Its supervisor is frozen, so only the backstop ends it, and the kill is slow. It returns
// for how long the holder runs beside its successor.
func overlap(seed uint64, by rules) time.Duration {
	r := rand.New(rand.NewPCG(seed, 0))
	length := []time.Duration{10 * time.Second, 15 * time.Second, time.Hour, 24 * time.Hour}[r.IntN(4)]
	holder, successor := newClock(r), newClock(r)
	var end End
	var now, read time.Duration
	for range 1 + r.IntN(20) {
		asked := now + upTo(r, length/4)
		read = asked + delay(r, length)
		now = read + delay(r, length)
		end = max(end, by.grant(holder.at(asked), holder.at(now), length))
	}
	revoked := read + delay(r, length)
	known := revoked + delay(r, length)
	starts := successor.when(successor.at(known).Add(by.wait(length)))
	ends := holder.when(end.Backstop()) + upTo(r, 400*time.Millisecond)
	return ends - starts
}

const histories = 20_000

func TestNoSuccessorRunsBesideTheHolder(t *testing.T) {
	for seed := range uint64(histories) {
		if d := overlap(seed, right); d >= 0 {
			t.Fatalf("seed %d: both run for %s", seed, d)
		}
	}
}

func TestTheHistoriesFindWrongRules(t *testing.T) {
	for name, wrong := range map[string]rules{
		"a lease from the answer": {func(_, answered Instant, length time.Duration) End { return Grant(answered, length) }, Wait},
		"no regard for drift":     {right.grant, func(length time.Duration) time.Duration { return length + leastSlack }},
	} {
		found := false
		for seed := range uint64(histories) {
			found = found || overlap(seed, wrong) > 0
		}
		if !found {
			t.Errorf("%s goes unnoticed", name)
		}
	}
}

func TestStagesComeInOrder(t *testing.T) {
	const asked = Instant(time.Hour)
	end := Grant(asked, 10*time.Second)
	for after, want := range map[time.Duration]Stage{
		0: Held, 8*time.Second - 1: Held, 8 * time.Second: Stop, 9*time.Second - 1: Stop, 9 * time.Second: Kill, time.Hour: Kill,
	} {
		if got := end.StageAt(asked.Add(after)); got != want {
			t.Errorf("after %s: stage %d, want %d", after, got, want)
		}
	}
	if at := end.Backstop(); end.StageAt(at-1) != Kill || at >= Instant(end) {
		t.Errorf("the backstop at %d is not between the kill and the end", at)
	}
	if End(0).StageAt(0) != Kill {
		t.Error("no lease lets something run")
	}
}
