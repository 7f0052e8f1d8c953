package revisions

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/lab/property"
)

// history plays operators against a cluster. Each edit adds a line of its own to a
// file, so a change is undone when its line is gone.
type history struct {
	*cluster
	t      *rapid.T
	laptop folder
	edits  int

	confirmed map[line]bool  // has been in a revision
	dropped   map[line]bool  // an operator has asked for a file without it
	local     map[line]*node // was confirmed by this node without a quorum
	everHad   map[line]bool  // the whole contents of the revisions' files
	onLaptop  map[line]bool  // has been there, so to remove it there is a revert
	newest    string         // the certificate that the cluster took last
	replicas  int
	checked   int // revisions
}

type line struct{ file, text string }

var editable = []string{config.MainFile, "a.html", "b.html"}

func linesOf(files config.Files) map[line]bool {
	lines := map[line]bool{}
	for _, name := range editable {
		for text := range strings.Lines(string(files[name])) {
			lines[line{name, text}] = true
		}
	}
	return lines
}

func (h *history) anyNode() *node { return h.nodes[rapid.IntRange(0, 2).Draw(h.t, "node")] }

func (h *history) liveNode() *node {
	n := h.anyNode()
	if n.Revisions == nil {
		n.start()
	}
	return n
}

func (h *history) edit(in folder) line {
	h.edits++
	edit := line{rapid.SampledFrom(editable).Draw(h.t, "file"), fmt.Sprintf("# edit %d\n", h.edits)}
	if in.read(edit.file) != "" {
		in.write(edit.file, in.read(edit.file)+edit.text)
	}
	return edit
}

// check holds each new revision to what was confirmed before it.
func (h *history) check() {
	for ; h.checked < len(h.stored); h.checked++ {
		stored := h.stored[h.checked]
		bundle, err := unpack(stored.Content)
		h.must(err)
		files := bundle.Unpack()
		lines := linesOf(files)
		for confirmed := range h.confirmed {
			if !lines[confirmed] && !h.dropped[confirmed] {
				h.t.Fatalf("revision %d, made on %s by %s, undid %q", stored.Number, stored.Node, stored.Note, confirmed)
			}
		}
		maps.Copy(h.confirmed, lines)
		if cert := string(files["site.pem"]); cert != h.newest && h.everHad[line{"site.pem", cert}] {
			h.t.Fatalf("revision %d, made on %s by %s, brought back an old certificate", stored.Number, stored.Node, stored.Note)
		}
		h.newest = string(files["site.pem"])
		for name, content := range files {
			h.everHad[line{name, string(content)}] = true
		}
		count := bundle.Scale["app"]
		if strings.HasPrefix(stored.Note, "scale") {
			h.replicas = count
		} else if count != h.replicas {
			h.t.Fatalf("revision %d, made by %s, undid the scale", stored.Number, stored.Note)
		}
	}
	for _, n := range h.live() {
		if !h.quorum && n.Origin().state.Pending {
			for l := range linesOf(n.runs.Unpack()) {
				if !h.confirmed[l] && !linesOf(n.Origin().memory.Base.Unpack())[l] {
					h.local[l] = n
				}
			}
		}
	}
}

// apply asks for what the folder's config file and its edited files say, and for no more.
// An operator who does so against a change that waits for a quorum may lose that too.
func (h *history) apply(n *node, from folder) {
	h.settle()
	h.check()
	var asked []line
	for _, l := range slices.Concat(slices.Collect(maps.Keys(h.confirmed)), slices.Collect(maps.Keys(h.local))) {
		content := from.read(l.file)
		isMeant := l.file == config.MainFile || !h.everHad[line{l.file, content}] || from == h.laptop && h.onLaptop[l]
		if isMeant && !strings.Contains(content, l.text) {
			asked = append(asked, l)
		}
	}
	flags := []func(*api.ApplyRequest){}
	if !h.quorum {
		flags = append(flags, local)
	}
	if _, err := n.apply(from, flags...); err != nil {
		return
	}
	for _, l := range asked {
		if !linesOf(n.runs.Unpack())[l] {
			h.dropped[l] = true
		}
	}
}

func (h *history) step() {
	switch rapid.IntRange(0, 15).Draw(h.t, "step") {
	case 0, 1:
		h.edit(h.anyNode().folder)
	case 2, 3:
		h.liveNode().hangUp()
	case 4:
		h.anyNode().start()
	case 5:
		n := h.anyNode()
		if len(h.live()) > 1 {
			n.stop()
		}
	case 6:
		h.quorum = !h.quorum
	case 7:
		h.settle()
	case 8:
		n := h.liveNode()
		h.apply(n, n.folder)
	case 9:
		h.onLaptop[h.edit(h.laptop)] = true
		h.apply(h.liveNode(), h.laptop)
	case 10:
		if n := h.liveNode(); !n.runs.Bare {
			n.sync([]folder{n.folder, h.laptop}[rapid.IntRange(0, 1).Draw(h.t, "into")])
		}
	case 11:
		h.replaceWithBlank(h.anyNode())
	case 12:
		h.renew(h.liveNode())
	case 13:
		_, _ = h.liveNode().Scale(context.Background(), api.ScaleRequest{Service: "app", Replicas: rapid.IntRange(3, 5).Draw(h.t, "count")})
	default:
		h.editCurrentFile(h.liveNode())
	}
}

func (h *history) replaceWithBlank(n *node) {
	n.stop()
	files := h.first
	if rapid.Bool().Draw(h.t, "only the config file") {
		files = config.Files{config.MainFile: files[config.MainFile]}
	}
	n.folder = h.newFolder(n.name, files)
	maps.DeleteFunc(h.local, func(_ line, on *node) bool { return on == n })
	n.start()
}

func (h *history) renew(n *node) {
	h.settle()
	renewed := string(authority.Issue("renewed").PEM())
	n.write("site.pem", renewed)
	h.settle()
	if h.quorum && string(h.head().Files["site.pem"]) != renewed {
		h.t.Fatalf("the certificate renewed on %s did not reach the cluster: %v", n.name, n.Warnings())
	}
}

// editCurrentFile must always work, or to refuse every edit would pass this test.
func (h *history) editCurrentFile(n *node) {
	h.settle()
	if n.runs.Bare {
		return
	}
	n.sync(n.folder)
	edit := h.edit(n.folder)
	n.hangUp()
	if !linesOf(n.runs.Unpack())[edit] || h.quorum && !linesOf(h.head().Unpack())[edit] {
		h.t.Fatalf("%q was not taken from %s: %v", edit, n.name, n.Warnings())
	}
}

func TestNoConfirmedChangeIsUndoneAndAllNodesEndEqual(t *testing.T) {
	root := t.TempDir()
	property.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		if err != nil {
			t.Fatal(err)
		}
		defer os.RemoveAll(dir)
		h := &history{
			cluster: newCluster(t, dir), t: t, local: map[line]*node{},
			confirmed: map[line]bool{}, dropped: map[line]bool{}, everHad: map[line]bool{}, onLaptop: map[line]bool{},
		}
		h.laptop = h.newFolder("laptop", h.first)
		for range 40 {
			h.check()
			h.step()
		}
		h.check()
		h.quorum = true
		for _, n := range h.nodes {
			n.start()
		}
		h.settle()
		h.check()
		for _, n := range h.nodes {
			if n.runs.Digest() != h.head().Digest() || n.Origin().state.Local {
				t.Fatalf("%s does not end on the revision: %v", n.name, n.Warnings())
			}
		}
		for l, n := range h.local {
			setAside := slices.ContainsFunc(n.Origin().memory.Conflicts, func(c Conflict) bool { return linesOf(c.Bundle.Unpack())[l] })
			if !h.confirmed[l] && !h.dropped[l] && (!setAside || !slices.Contains(n.codes(), "config-conflict")) {
				t.Fatalf("%q, which %s took without a quorum, is lost", l, n.name)
			}
		}
	})
}
