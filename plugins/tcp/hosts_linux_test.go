package tcp_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/communicator"
	"github.com/fedcomm/fedcomm/internal/pluginhost/channel"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// network makes three hosts, 10.77.0.1 to 10.77.0.3, on one bridge. The test itself is 10.77.0.254.
const network = `
mount -t tmpfs none /run
ip link set lo up
ip link add bridge0 type bridge
ip link set bridge0 up
ip address add 10.77.0.254/24 dev bridge0
for i in 0 1 2; do
	ip netns add host$i
	ip link add wire$i type veth peer name eth0 netns host$i
	ip link set wire$i master bridge0 up
	nsenter --net=/run/netns/host$i sh -ec "ip address add 10.77.0.$((i+1))/24 dev eth0; ip link set eth0 up; ip link set lo up"
done
`

func insideNetwork(t *testing.T) bool { return testenv.InsideNetwork(t, network) }

// place makes a rank's plugin run on a host, under a host name.
func (j *job) place(t *testing.T, rank, host int, name string) {
	self, err := os.Executable()
	folder := t.TempDir()
	script := fmt.Sprintf("#!/bin/sh\nexec nsenter --net=/run/netns/host%d unshare --uts sh -ec 'hostname %s; exec \"$@\"' sh %q %stcp\n", host, name, self, channel.ServeFlag)
	if err := errors.Join(err, os.WriteFile(filepath.Join(folder, "fedcomm-plugin-tcp"), []byte(script), 0o755)); err != nil {
		t.Error(err)
	}
	j.own[rank] = settings{"plugin_path": folder}
	j.common["address"] = "10.77.0.1:9091"
}

// spread deals the ranks out to two hosts, or three for a larger job.
func (j *job) spread(t *testing.T) {
	for rank := range j.size {
		host := rank % (2 + j.size/5)
		j.place(t, rank, host, fmt.Sprint("host", host))
	}
}

func (j *job) wantLinks(t *testing.T, shared, tcp int) {
	t.Helper()
	log := j.log.String()
	if strings.Count(log, `through="shared memory"`) != shared || strings.Count(log, "through=TCP") != tcp {
		t.Errorf("want %d links through shared memory and %d through TCP:\n%s", shared, tcp, log)
	}
}

func TestConformsAcrossHosts(t *testing.T) {
	testenv.Slow(t)
	if insideNetwork(t) {
		testenv.Conform(t, connect(t, func(j *job) { j.spread(t) }))
	}
}

func TestOnlyEachHostsLeaderCrossesTheNetwork(t *testing.T) {
	if !insideNetwork(t) {
		return
	}
	j := newJob(t, 5, nil)
	j.spread(t)
	j.each(t, func(c *communicator.Comm) error {
		got, err := c.Topology(t.Context())
		want := communicator.Topology{
			Host: c.Rank() % 3, LocalRank: c.Rank() / 3, LocalSize: []int{2, 2, 1}[c.Rank()%3],
			Hosts: []int{0, 1, 2, 0, 1}, Leaders: []int{0, 1, 2},
		}
		if err == nil && !reflect.DeepEqual(got, want) {
			return fmt.Errorf("got %+v, want %+v", got, want)
		}
		return err
	})
	j.wantLinks(t, 2, 2)
}

func TestContainersWithOneHostNameUseTCP(t *testing.T) {
	if !insideNetwork(t) {
		return
	}
	j := newJob(t, 3, nil)
	for rank := range j.size {
		j.place(t, rank, rank, "twin")
	}
	j.sums(t)
	j.wantLinks(t, 0, 2)
}

// Debian resolves a machine's own name to 127.0.1.1, which is what ranks 0 and 2 dial here.
func TestRanksThatReachRankZeroOverLoopbackAreReachedFromElsewhere(t *testing.T) {
	if !insideNetwork(t) {
		return
	}
	j := newJob(t, 4, nil)
	j.spread(t)
	for rank, address := range []string{"127.0.1.1", "10.77.0.1", "127.0.1.1", "10.77.0.1"} {
		folder := j.own[rank]["plugin_path"]
		hosts, plugin := filepath.Join(folder, "hosts"), filepath.Join(folder, "fedcomm-plugin-tcp")
		script, err := os.ReadFile(plugin)
		script = []byte(strings.NewReplacer("--uts", "--uts --mount", "hostname ", "mount --bind "+hosts+" /etc/hosts; hostname ").Replace(string(script)))
		if err := errors.Join(err, os.WriteFile(hosts, []byte(address+" host0\n"), 0o644), os.WriteFile(plugin, script, 0o755)); err != nil {
			t.Fatal(err)
		}
	}
	j.common["address"] = "host0:9091"
	j.each(t, func(c *communicator.Comm) error {
		if c.Rank() != 1 && c.Rank() != 2 {
			return c.Barrier(t.Context())
		}
		g, err := c.Group(t.Context(), "across", []int{1, 2})
		if err != nil {
			return err
		}
		return errors.Join(sum(t.Context(), g), c.Barrier(t.Context()))
	})
	if !strings.Contains(j.log.String(), "from=10.77.0.2") {
		t.Errorf("no rank logged its route:\n%s", &j.log)
	}
}
