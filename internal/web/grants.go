package web

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"

	"golang.org/x/sys/unix"

	"drover/internal/api"
	"drover/internal/child"
	"drover/internal/config"
	"drover/internal/socket"
)

// This file is the keeper's check on the child, which a stranger may have taken over. The
// child gets the ports and the routes that the settings call for, and no others.

// grants reports whether a child with these settings has a use for a route of the keeper.
func (s Settings) grants(route string) bool {
	switch route {
	case pattern(getCondition), pattern(getProcesses), pattern(api.GetVitals):
		return s.Metrics != nil || s.Dashboard != nil
	case pattern(postNextEvent):
		return s.Webhook != nil
	case pattern(api.GetStatus), pattern(api.GetEvents), pattern(postLogout):
		return s.Dashboard != nil
	}
	if s.Dashboard == nil {
		return false
	}
	hasAdmin := slices.ContainsFunc(s.Dashboard.Users, func(u config.User) bool { return u.Role == config.Admin })
	return slices.ContainsFunc(rules(), func(r rule) bool { return r.pattern == route && (r.role != config.Admin || hasAdmin) })
}

// granted lets through the calls that the settings of the moment grant.
func granted(settings func() Settings, routes http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if settings().grants(r.Method + " " + r.URL.EscapedPath()) {
			routes.ServeHTTP(w, r)
		} else {
			refuse(w, http.StatusForbidden, "the config does not let the web process call this route")
		}
	})
}

// giveListeners answers each endpoint that the child names with a listening socket, until
// the child ends. The keeper keeps no copy, so the port is free once the child closes it.
func giveListeners(calls *net.UnixConn, settings func() Settings) {
	const longestRequest = 1 << 10
	for {
		var endpoint config.Endpoint
		// The child sends no second request before it has its answer.
		if json.NewDecoder(io.LimitReader(calls, longestRequest)).Decode(&endpoint) != nil {
			return
		}
		listener, err := settings().listen(endpoint)
		_ = child.Give(calls, listener, err) // if the child has ended, reading tells
		if err == nil {
			listener.Close()
		}
	}
}

// takeListener is the child's side of giveListeners.
func takeListener(calls *net.UnixConn, endpoint config.Endpoint) (net.Listener, error) {
	if err := json.NewEncoder(calls).Encode(endpoint); err != nil {
		return nil, err
	}
	socket, err := child.Take(calls)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	return net.FileListener(socket)
}

// listen binds also to an address that this host does not have yet.
func (s Settings) listen(e config.Endpoint) (*net.TCPListener, error) {
	if !slices.ContainsFunc(s.Listens(), func(l config.Listen) bool { return l.Endpoint == e }) {
		return nil, errors.New("the config has no such listener")
	}
	settings := net.ListenConfig{Control: socket.Control(func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_FREEBIND, 1) })}
	settings.SetMultipathTCP(false) // a handover knows only plain TCP
	network := "tcp"
	if e.Addr.Addr().Is4() {
		network = "tcp4"
	}
	listener, err := settings.Listen(context.Background(), network, e.Describe())
	if errors.Is(err, unix.EADDRINUSE) {
		return nil, errors.New("another program uses that port")
	}
	if err != nil {
		return nil, err
	}
	return listener.(*net.TCPListener), nil
}
