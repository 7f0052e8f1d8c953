package agent

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"drover/internal/config"
	"drover/internal/kube"
	"drover/internal/kube/lb"
	"drover/internal/notice"
)

// forbidding is an API server whose RBAC allows nothing.
type forbidding struct{}

func (forbidding) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusForbidden, Body: http.NoBody}, nil
}

func forbiddenClient(t *testing.T) *kube.Client {
	t.Helper()
	client, err := kube.New(&rest.Config{Host: "http://api.example", Transport: forbidding{}})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func quietAgent() *agent {
	return &agent{log: slog.New(slog.DiscardHandler), out: json.NewEncoder(io.Discard)}
}

func (a *agent) warning(code notice.Code) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.warnings[code]
}

func TestAUserThatMayNotHoldTheLeaseIsAWarning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := quietAgent()
		ctx, stop := context.WithCancel(t.Context())
		go a.keepSpread(ctx, forbiddenClient(t), orders{Setup: Setup{Rules: &lb.Rules{Kubernetes: &config.Kubernetes{Spread: true}}}})
		time.Sleep(spreadGrace / 2)
		if a.warning(notice.KubernetesSpread) != "" {
			t.Error("it warns of what an API server that has just started may also answer")
		}
		time.Sleep(spreadGrace)
		if got := a.warning(notice.KubernetesSpread); !strings.Contains(got, "rbac-spread.yaml") || !strings.Contains(got, "spread: false") {
			t.Errorf("the warning is %q", got)
		}
		stop()
		synctest.Wait()
		if a.warning(notice.KubernetesSpread) != "" {
			t.Error("the warning outlasts the controller")
		}
	})
}

func TestWarningsAboutServicesEndWithThePool(t *testing.T) {
	a := quietAgent()
	a.warn(notice.KubernetesUnreachable, errors.New("no route"))
	a.warn(notice.KubernetesStatus, errors.New("forbidden"))
	a.balance(t.Context(), forbiddenClient(t), orders{Setup: Setup{Rules: &lb.Rules{Kubernetes: &config.Kubernetes{}}}})
	if len(a.warnings) > 0 {
		t.Errorf("these are left: %v", a.warnings)
	}
}
