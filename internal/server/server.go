// Package server wires Torpor's parts together and serves them on one port.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"

	"torpor/internal/host/capacity"
	"torpor/internal/host/datadir"
	"torpor/internal/host/doctor"
	"torpor/internal/host/machine"
	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
	"torpor/internal/store"
	"torpor/internal/team/auth"
	"torpor/internal/web/api"
	"torpor/internal/web/e2b"
)

// server holds what one step of the start leaves for the next.
type server struct {
	config  Config
	log     *slog.Logger
	closers []func() error

	listener net.Listener
	// client holds the server's own URL and domain, and the operator's key.
	client  datadir.Client
	data    datadir.Dir
	build   sandbox.Binaries
	store   *store.Store
	host    *machine.Host
	reserve *capacity.Disk
	keys    *auth.Keys
	manager *lifecycle.Manager

	api api.Options
	e2b e2b.Options
	// mux holds the routes beside the two APIs, and handler is what the port serves.
	mux     *http.ServeMux
	handler http.Handler
	// failed takes the error that ends the HTTP server.
	failed chan error
	// peerHTTP is nil on one machine.
	http, peerHTTP *http.Server

	templateParts
	archiveParts
	clusterParts
}

// Run serves until ctx ends, and then hibernates every sandbox.
func Run(ctx context.Context, config Config) (err error) {
	if err := config.validate(); err != nil {
		return err
	}
	if err := doctor.Preflight(config.Data); err != nil {
		return err
	}
	s := &server{config: config, log: slog.New(slog.NewTextHandler(config.Output, nil)), mux: http.NewServeMux(), failed: make(chan error, 1)}
	defer func() {
		for _, closer := range slices.Backward(s.closers) {
			err = errors.Join(err, closer())
		}
	}()

	// Parts close in the reverse order, so those before startSandboxes outlast the last hibernation.
	for _, step := range []func(context.Context) error{
		s.openData, s.openHost, s.newManager, s.joinCluster, s.openArchive, s.openAuth, s.openAPI,
		s.openVolumes, s.newReplicator, s.openTemplates, s.openMeter,
		s.startSandboxes,
		s.startTemplates, s.startArchive, s.routeAPI, s.routeE2B, s.routeDashboard, s.routeGateway, s.routeProbes, s.servePeers, s.serve,
	} {
		if err := step(ctx); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
	}
	select {
	case <-ctx.Done():
		s.drain(ctx)
		return nil
	case err := <-s.failed:
		return err
	}
}

// onClose adds to what is undone when the server stops, or fails to start.
func (s *server) onClose(closer func() error) { s.closers = append(s.closers, closer) }

// fail stops the server, unless an earlier error has.
func (s *server) fail(err error) {
	select {
	case s.failed <- err:
	default:
	}
}
