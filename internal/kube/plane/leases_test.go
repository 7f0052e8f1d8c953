package plane

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestALeaseIsFreedOnlyIfItsHolderIsSilentAndGone(t *testing.T) {
	for name, c := range map[string]struct {
		holder        string
		before, after int // the process on n_1
		renews, freed bool
	}{
		"its node is down":         {holder: "n_1_uuid", before: 7, freed: true},
		"down before the watch":    {holder: "N_1.lab.example_uuid", freed: true},
		"its replica was replaced": {holder: "n_1_uuid", before: 7, after: 8, freed: true},
		"it is only slow":          {holder: "n_1_uuid", before: 7, after: 7},
		"it has only just started": {holder: "n_1_uuid", after: 7},
		"only its keeper is gone":  {holder: "n_1_uuid", before: 7, renews: true},
		"it is no node's":          {holder: "other_uuid"},
		"it is free":               {},
	} {
		var last renewal
		began := time.Now()
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "1"}, Spec: coordinationv1.LeaseSpec{HolderIdentity: &c.holder}}
		last.abandoned(lease, Processes{"n_1": c.before}, began)
		if last.abandoned(lease, Processes{"n_1": c.after}, began.Add(silence/2)) {
			t.Errorf("%s: it is freed between two renewals", name)
		}
		if c.renews {
			lease.ResourceVersion = "2"
		}
		if freed := last.abandoned(lease, Processes{"n_1": c.after}, began.Add(silence)); freed != c.freed {
			t.Errorf("%s: freed is %v", name, freed)
		}
	}
}
