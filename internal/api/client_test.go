package api

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"drover/internal/disk"
)

func TestClientReachesAPrivateSocketInADeepFolder(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("deep", 40))
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	client := NewClient(dir)
	if _, err := client.Status(t.Context()); err == nil || !strings.Contains(err.Error(), "no drover is running") {
		t.Errorf("with no node: %v", err)
	}

	listener, err := disk.Listen(filepath.Join(dir, SocketName))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if info, err := os.Stat(filepath.Join(dir, SocketName)); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket: %v, %v", info, err)
	}
	mux := http.NewServeMux()
	PostMove.Serve(mux, func(_ context.Context, r MoveRequest) (Move, error) {
		if r.To == "" {
			return Move{}, errors.New("no standby")
		}
		return Move{Address: r.Address, To: r.To}, nil
	})
	go func() { _ = http.Serve(listener, mux) }()

	if move, err := Do(t.Context(), client, PostMove, MoveRequest{"api", "n2"}); err != nil || move != (Move{Address: "api", To: "n2"}) {
		t.Errorf("a move: %+v, %v", move, err)
	}
	if _, err := Do(t.Context(), client, PostMove, MoveRequest{}); !errors.As(err, new(*Refusal)) || err.Error() != "no standby" {
		t.Errorf("a refusal: %v", err)
	}
	if _, err := Do(t.Context(), client, GetEvents, None{}); err == nil || !strings.Contains(err.Error(), "another version") {
		t.Errorf("a route that the node lacks: %v", err)
	}
}
