package services

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"drover/internal/placement"
	"drover/internal/scheduler"
)

// firstFormat is a schedule as releases with one record wrote it.
const firstFormat = `{"format":1,"serial":41,"era":"ab/1","leader":"1f","assignments":[
{"service":"db","index":0,"version":"0a1b2c3d4e5f","node_id":"1f","node":"n1","phase":"ready","serial":12,"fence":12,"resources":{"memory":64},"ports":[5432]},
{"service":"web","index":1,"version":"aaaaaaaaaaaa","node_id":"2e","node":"n2","phase":"ready","serial":30},
{"service":"web","index":1,"version":"bbbbbbbbbbbb","node_id":"1f","node":"n1","phase":"starting","serial":41}],
"homes":[{"service":"db","index":0,"node_id":"1f","node":"n1"},{"service":"removed","index":2,"node_id":"2e","node":"n2"}],
"bars":[{"service":"web","version":"bbbbbbbbbbbb","node_id":"2e","reason":"no such image","count":1}],"absences":{"2e":{"count":1,"steady":true}}}`

// stored takes a record through its JSON, and adds the size of that to total.
func stored(t *testing.T, r record, total *int) (read record) {
	t.Helper()
	data, err := json.Marshal(r)
	if err == nil {
		err = json.Unmarshal(data, &read)
	}
	if err != nil {
		t.Fatal(err)
	}
	*total += len(data)
	return read
}

// rewritten stores a schedule in a layout, and reads it back.
func rewritten(t *testing.T, whole schedule, layout int) (read schedule, size int) {
	t.Helper()
	head, parts := split(whole, layout)
	for name, part := range parts {
		parts[name] = stored(t, part, &size)
		size += len("drover/live/records/schedules/services/"+name) + 40 // and what wraps a key and a value
	}
	return join(stored(t, head, &size), parts), size
}

func readFirstFormat(t *testing.T) schedule {
	t.Helper()
	var head record
	if err := json.Unmarshal([]byte(firstFormat), &head); err != nil {
		t.Fatal(err)
	}
	return join(head, nil)
}

func TestTheFirstFormatMigratesWholeAndBack(t *testing.T) {
	var want schedule
	if err := json.Unmarshal([]byte(firstFormat), &want); err != nil {
		t.Fatal(err)
	}
	got := readFirstFormat(t)
	for _, layout := range []int{byService, oneRecord} {
		if got, _ = rewritten(t, got, layout); !reflect.DeepEqual(got, want) {
			t.Errorf("layout %d gives\n%+v, want\n%+v", layout, got, want)
		}
	}
}

func TestANewerLayoutIsLeftAlone(t *testing.T) {
	var head record
	err := json.Unmarshal([]byte(`{"format":3,"gzip":7}`), &head)
	if err != nil || join(head, nil).Format <= scheduler.Format {
		t.Errorf("it reads %+v, %v", head, err)
	}
}

func TestOnlyTheServicesThatChangeAreWritten(t *testing.T) {
	next := readFirstFormat(t)
	_, was := split(readFirstFormat(t), byService)
	next.Serial, next.Assignments[2].Phase, next.Homes = 42, placement.Ready, next.Homes[:1]
	_, is := split(next, byService)
	changed, removed := differences(was, is)
	if names := slices.Collect(maps.Keys(changed)); !slices.Equal(names, []string{"web"}) || !slices.Equal(removed, []string{"removed"}) {
		t.Errorf("it writes %q and deletes %q", names, removed)
	}
}

func TestTheLargestScheduleFitsOneRequest(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	name := func(length int) string {
		letters := make([]byte, length)
		for i := range letters {
			letters[i] = 'a' + byte(random.IntN(26))
		}
		return string(letters)
	}
	hosts := make([]scheduler.Host, 30)
	for i := range hosts {
		hosts[i] = scheduler.Host{ID: name(16), Name: name(63)}
	}
	for _, services := range []int{1, 100, 1000} {
		whole := schedule{Format: scheduler.Format}
		for range services {
			service, version := name(63), name(12)
			for index := range 5000 / services {
				host := hosts[random.IntN(len(hosts))]
				serial := random.Int64N(1e9)
				whole.Assignments = append(whole.Assignments, scheduler.Assignment{
					Key: scheduler.Key{Service: service, Index: index, Version: version}, Host: host, Phase: placement.Ready, Serial: serial, Fence: uint64(serial),
				})
				whole.Homes = append(whole.Homes, scheduler.Home{Service: service, Index: index, Host: host, Filled: true})
			}
		}
		read, size := rewritten(t, whole, fitting(whole, oneRecord))
		t.Logf("as %d services it takes %d bytes", services, size)
		if size > largestRecord || len(read.Assignments) != 5000 || len(read.Homes) != 5000 {
			t.Errorf("as %d services it takes %d bytes, and has %d replicas", services, size, len(read.Assignments))
		}
	}
}

func TestAReportOfLongReasonsFitsOneRecord(t *testing.T) {
	long, report := strings.Repeat("<", 400), scheduler.Report{Unable: map[string]string{}}
	for i := range 1000 {
		service := fmt.Sprintf("%063d", i)
		report.Unable[service] = long
		report.Copies = append(report.Copies, scheduler.Copy{Key: scheduler.Key{Service: service}, Reason: long, Warning: long})
	}
	report.UnableGood = report.Unable
	if size := len(encode(abridged(report))); size > largestRecord || report.Copies[0].Reason != long {
		t.Errorf("it takes %d bytes, or the original has changed", size)
	}
}
