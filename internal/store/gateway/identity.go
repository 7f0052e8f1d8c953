package gateway

import (
	"context"
	"crypto/tls"
	"net"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

var errUnidentified = status.Error(codes.Unauthenticated, "drover: the call has no verified certificate")

// scopeOf reads a call's scope from its client's verified certificate, in whose
// subject each organizational unit is a prefix.
func scopeOf(ctx context.Context) (*scope, error) {
	client, ok := peer.FromContext(ctx)
	if !ok {
		return nil, errUnidentified
	}
	info, ok := client.AuthInfo.(credentials.TLSInfo)
	if !ok || len(info.State.VerifiedChains) == 0 {
		return nil, errUnidentified
	}
	return &scope{prefixes: info.State.VerifiedChains[0][0].Subject.OrganizationalUnit}, nil
}

// handshaken tells gRPC of the TLS handshake that a connection has behind it.
type handshaken struct {
	credentials.TransportCredentials
}

func newHandshaken() handshaken { return handshaken{insecure.NewCredentials()} }

func (handshaken) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	var info credentials.TLSInfo
	if tracked, ok := conn.(*trackedConn); ok {
		if secured, ok := tracked.Conn.(*tls.Conn); ok {
			info.State = secured.ConnectionState()
		}
	}
	return conn, info, nil
}
