package e2e

import (
	"slices"
	"testing"
	"time"

	"drover/internal/lab"
	"drover/internal/lab/labtest"
)

// ignoreAnnouncements makes the client drop the gratuitous ARP that matches.
func (h *herd) ignoreAnnouncements(match string) {
	h.client.Nft(`table arp lossy { chain input { type filter hook input priority 0;
		arp saddr ip 198.51.100.100 arp daddr ip 198.51.100.100 ` + match + ` drop; }; }`)
}

// These clients send nothing after the power cut, so only an announcement can
// correct their caches.

func TestAnnouncementsComeInBothForms(t *testing.T) {
	for _, ignored := range []string{"request", "reply"} {
		t.Run("client ignores each "+ignored, func(t *testing.T) {
			h := running(t, oneAddress)
			old := h.holder(front)
			trustCache(h.client)
			h.servedThrough(old, h.from(h.client, front))
			h.ignoreAnnouncements("arp operation " + ignored)

			old.PowerOff()
			h.awaitCache(h.client, front, h.holder(front, h.except(old)...))
		})
	}
}

func TestLostAnnouncementsAreRepeated(t *testing.T) {
	h := running(t, oneAddress)
	old := h.holder(front)
	trustCache(h.client)
	h.servedThrough(old, h.from(h.client, front))
	h.ignoreAnnouncements("")

	old.PowerOff()
	next := h.holder(front, h.except(old)...)
	time.Sleep(time.Second)
	h.client.Nft("delete table arp lossy")
	h.awaitCache(h.client, front, next)
}

// A switch forgets a silent MAC long before a router asks for it again.
func TestQuietAddressIsAnnouncedPeriodically(t *testing.T) {
	h := running(t, dualStack)
	holder := h.holder(front)
	time.Sleep(8 * time.Second) // past the announcements of the takeover
	for _, claims := range []*lab.Capture{h.claims(front), h.claims(front6)} {
		labtest.Eventually(t, "an announcement", func() bool { return slices.ContainsFunc(claims.Frames(), holder.Sent) })
	}
}
