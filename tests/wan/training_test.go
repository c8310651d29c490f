// Package wan tests federations over links that misbehave.
package wan

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
	"github.com/fedcomm/fedcomm/internal/testkit/wanlink"
)

const (
	parties = 3
	// hangLimit is far above what a job's faults can add up to, and below the limit on a call.
	hangLimit = 8 * time.Minute
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// study is the files that jobs share: the command, keys, a roster and each party's rows.
type study struct {
	grace string // the hub's, unless it is the default
	localhub.Files
	fedcomm, dir string
	rounds       int
	flags        []string // further ones, for train
}

// newStudy makes rows with enough bins that the deeper levels' sums take several chunks.
func newStudy(t *testing.T) *study {
	s := &study{fedcomm: testenv.Fedcomm(t), dir: t.TempDir(), rounds: 4}
	var err error
	s.Files, err = localhub.Write(s.dir, "127.0.0.1:1", parties) // the relays replace the address
	check(t, err)
	random := rand.New(rand.NewPCG(1, 2))
	for rank := range parties {
		table := []byte("a,b,c,d,e,f,g,h,i,j,k,l,y\n")
		for range 600 {
			y := 0.0
			for range 12 {
				x := random.NormFloat64()
				table, y = fmt.Appendf(table, "%.4f,", x), y+x
			}
			table = fmt.Appendf(table, "%.4f\n", y)
		}
		check(t, os.WriteFile(filepath.Join(s.dir, fmt.Sprint(rank, ".csv")), table, 0o644))
	}
	return s
}

// job is one training with real processes: a hub, and parties that each have a relay.
type job struct {
	*study
	t         *testing.T
	out       string
	relays    [parties]*wanlink.Relay
	addresses [parties]string // at which they reach the hub
	log       *os.File        // of every process, in order

	hubLock sync.Mutex
	hub     *exec.Cmd
}

// newJob starts the relays and the hub.
func (s *study) newJob(t *testing.T, link func(rank int) wanlink.Link) *job {
	j := s.prepareJob(t)
	for rank := range j.relays {
		j.relays[rank] = newRelay(t, "", link(rank))
		j.addresses[rank] = j.relays[rank].Address()
	}
	check(t, j.startHub())
	return j
}

// newDirectJob starts a hub on every interface, for a test in a network of its own.
func (s *study) newDirectJob(t *testing.T, hosts [parties]string) *job {
	j := s.prepareJob(t)
	address, err := j.listen("0.0.0.0:0")
	check(t, err)
	_, port, _ := net.SplitHostPort(address)
	for rank, host := range hosts {
		j.addresses[rank] = net.JoinHostPort(host, port)
	}
	return j
}

func (s *study) prepareJob(t *testing.T) *job {
	j := &job{study: s, t: t, out: t.TempDir()}
	var err error
	j.log, err = os.OpenFile(filepath.Join(j.out, "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	check(t, err)
	t.Cleanup(func() {
		if text, _ := os.ReadFile(j.log.Name()); t.Failed() {
			t.Logf("the processes' log:\n%s", text)
		}
		_ = j.log.Close()
	})
	t.Cleanup(j.killHub)
	return j
}

var listening = regexp.MustCompile(`listening: address=(\S+)`)

// startHub takes a new port each time, since another program may have got the old one.
func (j *job) startHub() error {
	target, err := j.listen("127.0.0.1:0")
	j.redirect(target)
	return err
}

func (j *job) redirect(target string) {
	for _, r := range j.relays {
		if r != nil {
			r.Redirect(target)
		}
	}
}

// listen starts the hub, and returns its address.
func (j *job) listen(at string) (string, error) {
	hub := exec.Command(j.fedcomm, "hub", "--roster", j.Roster, "--key", j.HubKey, "--listen", at)
	if j.grace != "" {
		hub.Args = append(hub.Args, "--grace", j.grace)
	}
	stderr, err := hub.StderrPipe()
	if err == nil {
		err = hub.Start()
	}
	if err != nil {
		return "", err
	}
	j.hub = hub
	address := make(chan string, 1)
	go func() {
		defer close(address)
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			fmt.Fprintln(j.log, lines.Text())
			if match := listening.FindStringSubmatch(lines.Text()); match != nil {
				address <- match[1]
			}
		}
	}()
	target, ok := <-address
	if !ok {
		return "", errors.New("the hub did not start")
	}
	return target, nil
}

func (j *job) killHub() {
	if j.hub == nil {
		return
	}
	j.redirect("")
	_, _ = j.hub.Process.Kill(), j.hub.Wait()
}

func (j *job) modelFile(rank int) string { return filepath.Join(j.out, fmt.Sprint(rank, ".json")) }

// train runs the parties to their end, and returns the model that all must have.
func (j *job) train(environment ...string) []byte {
	j.t.Helper()
	ctx, cancel := context.WithTimeoutCause(j.t.Context(), hangLimit, errors.New("the job hung"))
	defer cancel()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var all sync.WaitGroup
	for rank := range parties {
		cmd := exec.CommandContext(ctx, j.fedcomm, "train", "--data", filepath.Join(j.dir, "{rank}.csv"), "--label", "y",
			"--model", j.modelFile(rank), "--rounds", fmt.Sprint(j.rounds), "--max-depth", "5", "--threads", "1")
		cmd.Args = append(cmd.Args, j.flags...)
		cmd.Env = []string{"COMMUNICATOR_ADDRESS=" + j.addresses[rank]}
		for name, value := range j.Settings(rank) {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		cmd.Env, cmd.Stderr = slices.Concat(cmd.Env, environment), j.log
		all.Go(func() {
			if err := cmd.Run(); err != nil {
				stop(fmt.Errorf("party %d: %w", rank, err))
			}
		})
	}
	all.Wait()
	check(j.t, context.Cause(ctx))
	var model []byte
	for rank := range parties {
		own, err := os.ReadFile(j.modelFile(rank))
		check(j.t, err)
		if rank > 0 && !bytes.Equal(own, model) {
			j.t.Fatalf("party %d has another model than party 0", rank)
		}
		model = own
	}
	return model
}

func (j *job) expect(clean []byte, environment ...string) {
	j.t.Helper()
	if !bytes.Equal(j.train(environment...), clean) {
		j.t.Fatal("the model differs from the clean run's")
	}
}

func soundLink(int) wanlink.Link { return wanlink.Link{} }

func TestACutWithSeveralTreesInFlightLeavesThePipelinesModelAsItWas(t *testing.T) {
	t.Parallel()
	s := newStudy(t)
	s.rounds, s.flags = 16, []string{"--pipeline"}
	sound := s.newJob(t, soundLink)
	clean := sound.train()
	j := s.newJob(t, func(int) wanlink.Link { return wanlink.Link{RoundTrip: 4 * time.Millisecond} })
	j.relays[1].After(wanlink.Up, sound.relays[1].Counts().Up*4/5, j.relays[1].Cut)
	j.expect(clean)
	if j.relays[1].Counts().Connections != 2 {
		t.Errorf("want one reconnection; the relay counted %+v", j.relays[1].Counts())
	}
}
