// Command crowd measures one hub process with many parties, which are goroutines
// here, each with a TLS connection of its own. It prints one JSON object.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/communicator/commtest"
	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/plugins"
	"github.com/fedcomm/fedcomm/plugins/federated"
)

func main() {
	fedcomm := flag.String("fedcomm", "bin/fedcomm", "the command that runs the hub")
	parties := flag.Int("parties", 10, "number of parties")
	sums := flag.Int("sums", 100, "masked sums of 4 KiB")
	flag.Parse()
	if err := run(*fedcomm, *parties, *sums); err != nil {
		log.Fatalf("%.2000v", err)
	}
}

func run(fedcomm string, parties, sums int) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "crowd")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	files, err := localhub.Write(dir, free.Addr().String(), parties)
	if err := errors.Join(err, free.Close()); err != nil {
		return err
	}
	hub := exec.CommandContext(ctx, fedcomm, "hub", "--roster", files.Roster, "--key", files.HubKey)
	if err := hub.Start(); err != nil {
		return err
	}
	defer func() { _, _ = hub.Process.Kill(), hub.Wait() }() // it has no result of its own

	backends, comms, report := make([]communicator.Backend, parties), make([]*communicator.Comm, parties), map[string]any{}
	for _, phase := range []struct {
		name string
		do   func(rank int) error
	}{
		{"join", func(rank int) (err error) {
			backends[rank], err = federated.New(ctx, plugins.Config{Settings: files.Settings(rank), Rank: -1, InProcess: true})
			return err
		}},
		{"handshake", func(rank int) (err error) {
			comms[rank], err = communicator.New(ctx, backends[rank], communicator.Options{})
			return err
		}},
		{"sums", func(rank int) error { return sum(ctx, comms[rank], sums) }},
		{"close", func(rank int) error { return comms[rank].Close() }},
	} {
		began := time.Now()
		if err := commtest.Each(parties, phase.do); err != nil {
			return fmt.Errorf("%s: %w", phase.name, err)
		}
		report[phase.name] = time.Since(began).Seconds()
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", hub.Process.Pid))
	report["hub_status"] = string(status)
	return errors.Join(err, json.NewEncoder(os.Stdout).Encode(report))
}

func sum(ctx context.Context, c *communicator.Comm, calls int) error {
	buf, n := make([]int64, 512), int64(c.Size())
	for call := range int64(calls) {
		for i := range buf {
			buf[i] = int64(c.Rank()) + call
		}
		if err := communicator.Allreduce(ctx, c, buf, communicator.Sum); err != nil {
			return err
		}
		if want := n*(n-1)/2 + n*call; slices.Min(buf) != want || slices.Max(buf) != want {
			return fmt.Errorf("sum %d is wrong", call)
		}
	}
	return nil
}
