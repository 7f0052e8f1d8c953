package node

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"drover/internal/kube/enrol"
	"drover/internal/pki"
)

func TestAJoinWaitsUntilANewClusterShowsItsAuthority(t *testing.T) {
	var asked atomic.Int32
	api := httptest.NewUnstartedServer(nil)
	api.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if asked.Add(1) == 1 {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(corev1.ConfigMap{Data: map[string]string{"ca.crt": string(pki.CertPEM(api.Certificate()))}})
	})
	api.StartTLS()
	defer api.Close()
	invitation := enrol.Invitation{API: netip.MustParseAddrPort(api.Listener.Addr().String()), Pin: enrol.Pin(api.Certificate())}
	authority, err := findAuthority(t.Context(), invitation)
	if err != nil || !bytes.Equal(authority, pki.CertPEM(api.Certificate())) {
		t.Errorf("it finds %q: %v", authority, err)
	}
}
