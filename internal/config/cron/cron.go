// Package cron says when a job is due. It reads no clock and no file, so every node
// works out the same times.
package cron

import (
	"errors"
	"strings"
	"time"

	parser "github.com/netresearch/go-cron"
)

// Schedule is a set of whole seconds. The zero Schedule is empty.
type Schedule struct {
	Text string
	Zone *time.Location

	every time.Duration
	// fields match what a wall clock shows. They are asked in UTC, which has no jumps.
	fields *parser.SpecSchedule
}

const (
	allHours = 1<<24 - 1
	// searchYears reaches from one 29 February to the next, also across 2100.
	searchYears = 9
)

// reference is the time from which a schedule as a whole is judged.
var reference = time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)

// Parse reads five fields, six of which the first is the second, a word such as
// @daily, or @every and a duration.
func Parse(text string, zone *time.Location) (Schedule, error) {
	words := strings.Fields(text)
	s := Schedule{Text: strings.Join(words, " "), Zone: zone}
	if strings.Contains(text, "TZ=") {
		return Schedule{}, errors.New("the zone belongs under the key time_zone")
	}
	const options = parser.SecondOptional | parser.Minute | parser.Hour | parser.Dom | parser.Month | parser.Dow | parser.Descriptor | parser.DowOrDom | parser.Extended
	parsed, err := parser.MustNewParser(options).WithMaxSearchYears(searchYears).Parse(s.Text)
	if err != nil {
		return Schedule{}, err
	}
	switch parsed := parsed.(type) {
	case *parser.SpecSchedule:
		s.fields, parsed.Location = parsed, time.UTC
	case parser.ConstantDelaySchedule:
		if exact, _ := time.ParseDuration(words[1]); exact != parsed.Delay {
			return Schedule{}, errors.New("@every takes whole seconds")
		}
		s.every = parsed.Delay
	}
	if s.Next(reference).IsZero() {
		return Schedule{}, errors.New("it is never due")
	}
	return s, nil
}

// String has all that the times depend on.
func (s Schedule) String() string {
	if s.fields == nil {
		return s.Text
	}
	return s.Text + " " + s.Zone.String()
}

// Next returns the first time after another, in UTC. It is zero if there is none.
func (s Schedule) Next(after time.Time) time.Time {
	switch {
	case s.every > 0:
		step := int64(s.every / time.Second)
		return time.Unix((after.Unix()/step+1)*step, 0).UTC()
	case s.fields == nil:
		return time.Time{}
	}
	for from := after.Truncate(time.Second).Add(time.Second); ; {
		due, end := s.nextInPeriod(from.In(s.Zone))
		if due.IsZero() || end.IsZero() || due.Before(end) {
			return due.UTC()
		}
		from = end
	}
}

// nextInPeriod returns the first time from another on, as if the zone kept its offset,
// and until when it does.
//
// A schedule with certain hours goes by the wall clock: a time that is left out counts at
// the jump, and one that comes twice counts the first time. One for every hour goes on
// through both.
func (s Schedule) nextInPeriod(from time.Time) (due, end time.Time) {
	start, end := from.ZoneBounds()
	if !end.IsZero() && !end.After(from) { // Go ends the last period of a leap year a day early
		end = from.Add(time.Hour)
	}
	offset := offsetAt(from)
	shown := from.UTC().Add(offset)
	if s.fields.Hour&allHours != allHours && !start.IsZero() {
		reached := start.UTC().Add(offsetAt(start.Add(-time.Second))) // by the wall clock, when it was set
		if from.Equal(start) || shown.Before(reached) {
			shown = reached
		}
	}
	match := s.fields.Next(shown.Add(-time.Second))
	if match.IsZero() {
		return match, end
	}
	if due = match.Add(-offset); due.Before(from) {
		return from, end
	}
	return due, end
}

func offsetAt(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}

// Gap is the shortest time between some of its first runs, and at most longest.
func (s Schedule) Gap(longest time.Duration) time.Duration {
	due := s.Next(reference)
	for range 8 {
		next := s.Next(due)
		if due.IsZero() || next.IsZero() {
			break
		}
		longest, due = min(longest, next.Sub(due)), next
	}
	return longest
}
