package config

import (
	"slices"
	"time"

	"drover/internal/config/cron"
	"drover/internal/escape"
)

// MaxJobs bounds a config, as every node follows the record of every job.
const MaxJobs = 100

// The default of lost_after is the time between two runs, within these bounds.
const shortLease, longLease = 15 * time.Second, time.Minute

// serviceKeys are those of a workload that a job does not have.
var serviceKeys = []string{"port", "ports", "data", "exclusive", "check", "drain_timeout"}

func (d *decoder) jobs(v value) {
	entries := v.optional().entries("a map from names to jobs")
	if len(entries) > MaxJobs {
		v.errorf("has %d jobs; the most is %d", len(entries), MaxJobs)
		return
	}
	for _, e := range entries {
		if _, taken := d.cfg.Service(e.key); taken {
			e.errorf("a service has this name, and the two would share their logs and their user; choose another")
		}
		d.cfg.Jobs = append(d.cfg.Jobs, e.job())
	}
}

func (v value) job() Job {
	f := v.fields("a map with schedule, and command or image")
	j := Job{Name: v.keyName()}
	j.Schedule = f.get("schedule").schedule(f.get("time_zone").timeZone())
	j.Where = f.get("where").selector()
	j.Retries = f.get("retries").integer(0, 0, 20)
	j.RetryAfter = f.get("retry_after").duration(5*time.Second, 0, time.Hour)
	j.Timeout = f.get("timeout").duration(time.Hour, time.Second, 30*day)
	j.StartWithin = f.get("start_within").duration(10*time.Minute, time.Second, day)
	j.LostAfter = f.get("lost_after").duration(max(shortLease, j.Schedule.Gap(longLease)), 10*time.Second, day)
	j.History = f.get("history").integer(20, 1, 100)
	j.Workload = f.workload()
	j.Exclusive = true
	f.known = slices.DeleteFunc(f.known, func(key string) bool { return slices.Contains(serviceKeys, key) })
	if f.done() && f.index("command") < 0 && f.index("image") < 0 {
		v.errorf("needs the key command, or image")
	}
	return j
}

func (v value) schedule(zone *time.Location) cron.Schedule {
	const want = `a schedule such as "0 3 * * *", "@daily" or "@every 5s"`
	text, ok := v.scalar(want)
	if !ok {
		return cron.Schedule{}
	}
	s, err := cron.Parse(text, zone)
	if err != nil {
		v.errorf("expected %s, not %s: %s", want, escape.Quote(text), escape.Printable(err.Error()))
	}
	return s
}

func (v value) timeZone() *time.Location {
	name, ok := v.scalar("a time zone such as Europe/Berlin")
	if !ok {
		return time.UTC
	}
	zone, known := cron.Zone(name)
	if !known {
		v.errorf("expected a time zone such as Europe/Berlin, not %s%s", escape.Quote(name), didYouMean(name, cron.ZoneNames()))
		return time.UTC
	}
	return zone
}
