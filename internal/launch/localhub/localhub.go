// Package localhub makes a federation that lasts for one run: keys and a roster
// in a temporary folder, and a hub on loopback inside this process.
package localhub

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/fedcomm/fedcomm/internal/federation/roster"
	"github.com/fedcomm/fedcomm/plugins/federated/hub"
)

// Files are a federation's keys and roster. The parties are named party-0, party-1 and so on.
type Files struct {
	Address string // of the hub, as in the roster
	Roster  string
	HubKey  string
	Keys    []string // by rank
}

// Write makes the files of n parties in dir, for a hub at address.
func Write(dir, address string, n int) (Files, error) {
	f := Files{Address: address, Roster: filepath.Join(dir, "roster.json")}
	hubMember, err := roster.Generate(dir, "hub")
	if err != nil {
		return f, err
	}
	f.HubKey, _ = roster.KeyFiles(dir, "hub")
	parties := make([]roster.Member, n)
	for rank := range parties {
		parties[rank], err = roster.Generate(dir, fmt.Sprint("party-", rank))
		if err != nil {
			return f, err
		}
		key, _ := roster.KeyFiles(dir, parties[rank].Name)
		f.Keys = append(f.Keys, key)
	}
	r, err := roster.New(address, hubMember, parties)
	if err != nil {
		return f, err
	}
	return f, r.Save(f.Roster)
}

// Settings returns a new map with all that rank needs to join. They serve as
// environment variables too.
func (f Files) Settings(rank int) map[string]string {
	return map[string]string{"COMMUNICATOR": "federated", "COMMUNICATOR_ROSTER": f.Roster, "COMMUNICATOR_KEY": f.Keys[rank]}
}

// Federation is Files with a running hub.
type Federation struct {
	Files
	Hub *hub.Hub

	stop   context.CancelFunc
	served chan error
}

// Start makes a federation of n parties. It fills in the options' Rosters and Key.
func Start(n int, options hub.Options) (_ *Federation, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("cannot listen for the hub: %w; bring the loopback interface up", err)
	}
	dir, err := os.MkdirTemp("", "fedcomm-keys-")
	f := &Federation{served: make(chan error, 1)}
	if err == nil {
		f.Files, err = Write(dir, listener.Addr().String(), n)
	}
	if err == nil {
		options.Rosters, options.Key = []string{f.Roster}, f.HubKey
		f.Hub, err = hub.New(options)
	}
	if err != nil {
		return nil, errors.Join(err, listener.Close(), os.RemoveAll(dir))
	}
	var ctx context.Context
	ctx, f.stop = context.WithCancel(context.Background())
	go func() {
		defer close(f.served)
		f.served <- f.Hub.Serve(ctx, listener)
	}()
	return f, nil
}

// Close stops the hub and removes the files.
func (f *Federation) Close() error {
	f.stop()
	return errors.Join(<-f.served, os.RemoveAll(filepath.Dir(f.Roster)))
}
