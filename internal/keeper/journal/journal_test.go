package journal

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"

	"drover/internal/api"
	"drover/internal/notice"
)

func TestJournalKeepsTheLatestEvents(t *testing.T) {
	j := New(slog.New(slog.DiscardHandler), nil)
	for i := range capacity + 5 {
		j.Record(notice.NodeUp, "", fmt.Sprint(i))
	}
	events := j.Events("n1")
	if len(events) != capacity || events[0].Message != "5" || events[0].Node != "n1" {
		t.Errorf("%d events, the first %+v", len(events), events[0])
	}
}

func TestStalledLogReaderStallsNobody(t *testing.T) {
	reader, writer := io.Pipe()
	defer reader.Close()
	log := NewLog(writer, LogSettings{Format: Text})
	for range 10_000 {
		log.Info("one line\nlevel=ERROR msg=forged")
	}
	log.Flush()
	for lines := bufio.NewScanner(reader); lines.Scan() && !strings.Contains(lines.Text(), "log lines were dropped"); {
		if !strings.HasPrefix(lines.Text(), "time=") {
			t.Fatalf("a message became a line of its own: %s", lines.Text())
		}
	}
}

func TestAfterSkipsInheritedEventsAndTellsOfForgottenOnes(t *testing.T) {
	j := New(slog.New(slog.DiscardHandler), []api.Event{{Kind: notice.NodeStarted}})
	events, _, grown := j.After(0)
	j.Record(notice.NodeDown, "", "")
	<-grown
	if next, total, _ := j.After(0); len(events) != 0 || len(next) != 1 || next[0].Kind != notice.NodeDown || total != 1 {
		t.Fatalf("got %v, and then %v of %d", events, next, total)
	}
	for range capacity + 5 {
		j.Record(notice.NodeUp, "", "")
	}
	if events, total, _ := j.After(1); len(events) != capacity || total != capacity+6 || j.Counts()[notice.NodeUp] != capacity+5 {
		t.Errorf("got %d of %d, with the counts %v", len(events), total, j.Counts())
	}
}
