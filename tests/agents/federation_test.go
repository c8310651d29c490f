// Package agents tests fedcomm agent and submit, with a process and a folder for each party.
package agents

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/fedcomm/fedcomm/internal/launch/localhub"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

var realSites = flag.String("sites", "", "a folder with site-0.csv to site-3.csv, to use in place of made-up rows")

// The submitter is party-0.
const (
	parties   = 4
	submitter = "submitters = ['party-0']\n"
	heart     = "[datasets.heart]\npath = 'site.csv'\nallow_exact_sums = true\n"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("a minute passed before %s", what)
		}
	}
}

// rows makes a site unlike the others in its size, its ages and its share of disease.
func rows(site int) string {
	random := rand.New(rand.NewPCG(1, uint64(site)))
	text := "age,sex,cp,trestbps,chol,disease\n"
	for range []int{120, 200, 40, 90}[site] {
		age, cp := 30+8*site+random.IntN(25), 1+random.IntN(4-site/3)
		disease := 0
		if age+5*cp+random.IntN(30) > 78 {
			disease = 1
		}
		text += fmt.Sprintf("%d,%d,%d,%d,%d,%d\n", age, random.IntN(2), cp, 100+random.IntN(60), 150+random.IntN(150), disease)
	}
	return text
}

// A process is one of fedcomm's, with all that it has printed.
type process struct {
	t    *testing.T
	cmd  *exec.Cmd
	done chan struct{}

	stdout bytes.Buffer
	mu     sync.Mutex
	stderr bytes.Buffer
}

func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stderr.Write(data)
}

func (p *process) log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stderr.String()
}

func (p *process) await(words string) {
	p.t.Helper()
	eventually(p.t, fmt.Sprintf("%v said %q", p.cmd.Args, words), func() bool {
		select {
		case <-p.done:
			p.said(words)
		default:
		}
		return strings.Contains(p.log(), words)
	})
}

func (p *process) said(all ...string) *process {
	p.t.Helper()
	for _, words := range all {
		if !strings.Contains(p.log(), words) {
			p.t.Fatalf("%v did not say %q, but:\n%s", p.cmd.Args, words, p.log())
		}
	}
	return p
}

func (p *process) exits(status int) *process {
	p.t.Helper()
	<-p.done
	if p.cmd.ProcessState.ExitCode() != status {
		p.t.Fatalf("%v ended with %v, not status %d:\n%s", p.cmd.Args, p.cmd.ProcessState, status, p.log())
	}
	return p
}

func (p *process) end(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal) // it may have ended
	<-p.done
}

type federation struct {
	t *testing.T
	localhub.Files
	dirs      [parties]string
	hub       *process
	temporary string // every process's TMPDIR
	agents    [parties]*process
}

// prepare makes each party's folder, and starts nothing.
func prepare(t *testing.T) *federation {
	files, err := localhub.Write(t.TempDir(), testenv.FreeAddress(t, "127.0.0.1"), parties)
	check(t, err)
	f := &federation{t: t, Files: files}
	f.temporary, err = os.MkdirTemp("", "") // short enough for the path of a socket
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(f.temporary)) })
	for site := range f.dirs {
		f.dirs[site] = t.TempDir()
		text := []byte(rows(site))
		if *realSites != "" {
			text, err = os.ReadFile(filepath.Join(*realSites, fmt.Sprintf("site-%d.csv", site)))
			check(t, err)
		}
		f.write(site, "site.csv", string(text))
	}
	return f
}

// start runs a hub, and an agent with that policy at all parties but the first.
func (f *federation) start(policy string) *federation {
	f.startHub()
	for site := 1; site < parties; site++ {
		f.startAgent(site, policy)
	}
	return f
}

func (f *federation) startHub(flags ...string) {
	f.hub = f.spawn(0, append([]string{"hub", "--roster", f.Roster, "--key", f.HubKey}, flags...)...)
	f.hub.await("listening")
}

// startAgent replaces a site's agent, if it has one.
func (f *federation) startAgent(site int, policy string, settings ...string) {
	if f.agents[site] != nil {
		f.agents[site].end(syscall.SIGTERM)
	}
	f.write(site, "policy.toml", policy)
	f.agents[site] = f.spawn(site, append([]string{"agent", "--policy", "policy.toml"}, settings...)...)
	f.agents[site].await("waiting for invitations")
}

func (f *federation) run(site int, line string) *process {
	return f.spawn(site, strings.Fields(line)...)
}

func (f *federation) spawn(site int, args ...string) *process {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	p := &process{t: f.t, cmd: exec.CommandContext(ctx, testenv.Fedcomm(f.t), args...), done: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = f.dirs[site], &p.stdout, p, time.Second
	p.cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + f.temporary}
	for name, value := range f.Settings(site) {
		p.cmd.Env = append(p.cmd.Env, name+"="+value)
	}
	check(f.t, p.cmd.Start())
	go func() {
		defer close(p.done)
		defer cancel()
		_ = p.cmd.Wait() // exits gives the verdict
	}()
	f.t.Cleanup(func() { p.end(syscall.SIGTERM) })
	return p
}

func (f *federation) submit(command string) *process {
	return f.run(0, "submit --dataset heart -- "+command)
}

// byHand runs a command at every party, as people would without agents, and returns the first's process.
func (f *federation) byHand(command string) (first *process) {
	f.t.Helper()
	var all []*process
	for site := range parties {
		all = append(all, f.run(site, command))
	}
	for _, p := range all {
		p.exits(0)
	}
	return all[0]
}

func (f *federation) write(site int, name, text string) {
	check(f.t, os.WriteFile(filepath.Join(f.dirs[site], name), []byte(text), 0o700))
}

func (f *federation) read(site int, path ...string) string {
	f.t.Helper()
	text, err := os.ReadFile(filepath.Join(f.dirs[site], filepath.Join(path...)))
	check(f.t, err)
	return string(text)
}

type entry struct {
	Time                                          time.Time
	Event, Submitter, Rule, Folder, State, Reason string
}

// entries returns a site's log entries of one event.
func (f *federation) entries(site int, event string) (found []entry) {
	for line := range strings.Lines(f.read(site, "results", "agent.log")) {
		var e entry
		check(f.t, json.Unmarshal([]byte(line), &e))
		if e.Event == event {
			found = append(found, e)
		}
	}
	return found
}

func (f *federation) last(site int, event string) entry {
	f.t.Helper()
	found := f.entries(site, event)
	if found == nil {
		f.t.Fatalf("party-%d has logged no event %q", site, event)
	}
	return found[len(found)-1]
}

// result reads a file of a site's latest job.
func (f *federation) result(site int, name string) string {
	f.t.Helper()
	return f.read(site, "results", f.last(site, "started").Folder, name)
}

// sameModel checks that the submitter's model.json, and each site's, is the file hand.json.
func (f *federation) sameModel() {
	f.t.Helper()
	want := f.read(0, "hand.json")
	if f.read(0, "model.json") != want {
		f.t.Error("the submitter's model is not that of the run by hand")
	}
	for site := 1; site < parties; site++ {
		if f.result(site, "model.json") != want {
			f.t.Errorf("party-%d's model is not that of the run by hand", site)
		}
	}
}
