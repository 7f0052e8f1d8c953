package journal

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
)

func TestJournalKeepsTheLatestEvents(t *testing.T) {
	j := New(slog.New(slog.DiscardHandler), nil)
	for i := range capacity + 5 {
		j.Record("test", "", fmt.Sprint(i))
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
