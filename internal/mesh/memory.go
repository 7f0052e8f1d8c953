package mesh

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"drover/internal/disk"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

const (
	memoryFile   = "members.json"
	memoryFormat = 1
	saveRetry    = 10 * time.Second
)

// memory keeps the known nodes on disk. It is only a cache: the nodes that are
// alive are found again without it.
type memory struct {
	path    string
	saved   []record
	refusal error // why the file must not be replaced
}

type memoryContent struct {
	Format int      `json:"format"`
	Nodes  []record `json:"nodes"`
}

func newMemory(dataDir string) *memory { return &memory{path: filepath.Join(dataDir, memoryFile)} }

func (m *memory) load() ([]record, error) {
	var content memoryContent
	err := disk.Load(m.path, memoryFormat, &content)
	if errors.Is(err, disk.ErrNewer) {
		m.refusal = errors.Unwrap(err)
	}
	m.saved = content.Nodes
	return content.Nodes, err
}

func (m *memory) save(records []record) error {
	if m.refusal != nil || slices.EqualFunc(records, m.saved, record.equal) {
		return m.refusal
	}
	err := disk.Replace(m.path, func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(memoryContent{memoryFormat, records})
	})
	if err == nil {
		m.saved = records
	}
	return err
}

// keepSaving has a goroutine to itself, so that a stalled disk stalls nothing
// else. Run does not wait for a save that hangs.
func (m *Mesh) keepSaving(ctx context.Context) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		for wakeup.Wait(ctx, m.wakeSaver, saveRetry) {
			m.saveMembers()
		}
		m.saveMembers()
	}()
	<-ctx.Done()
	select {
	case <-done:
	case <-time.After(time.Second):
	}
}

func (m *Mesh) saveMembers() {
	m.mu.Lock()
	records := m.roster.records()
	m.mu.Unlock()
	err := m.memory.save(records)
	if err != nil {
		err = fmt.Errorf("cannot save the list of nodes in %s: %w", m.memory.path, rootCause(err))
	}
	m.setTrouble(notice.MembersNotSaved, err)
}

// rootCause strips the name of a temporary file, which would make a new warning
// of every attempt.
func rootCause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	if linkErr, ok := errors.AsType[*os.LinkError](err); ok {
		return linkErr.Err
	}
	return err
}
