package channel

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/internal/sys/linewriter"
)

// handshakeLine matches the end of a line, since a library that prints during
// its initialisation may not finish its own.
var handshakeLine = regexp.MustCompile(`1\|(\d+)\|(unix|tcp)\|.*$`)

// process is go-plugin's runner for a plugin. Unlike the default one, it
// passes over stray output before the handshake, keeps the host's standard input
// to the host, and reads the log itself: go-plugin's reader panics on some JSON.
type process struct {
	cmd     *exec.Cmd
	output  *output
	exited  chan struct{}
	err     error // set before exited closes
	version atomic.Pointer[string]

	lifeline     io.Closer // the plugin's standard input
	handshakeIn  *io.PipeReader
	handshakeOut *io.PipeWriter

	mu     sync.Mutex
	pid    int
	doomed bool
}

func newProcess(cmd *exec.Cmd, log hclog.Logger) *process {
	p := &process{cmd: cmd, output: &output{log: log}, exited: make(chan struct{})}
	p.handshakeIn, p.handshakeOut = io.Pipe()
	return p
}

func (p *process) Start(context.Context) error {
	stdout := linewriter.NewWriter(func(line string) {
		match := handshakeLine.FindStringSubmatch(line)
		if match == nil || !p.version.CompareAndSwap(nil, &match[1]) {
			p.output.line(hclog.Debug, line)
			return
		}
		_, _ = fmt.Fprintln(p.handshakeOut, match[0]) // go-plugin reads until the pipe closes
	})
	stderr := p.output.writer(hclog.Info)
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = stdout, stderr, childAttributes()
	p.cmd.WaitDelay = time.Second // a child of the plugin may hold its output open

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.doomed {
		return context.Canceled
	}
	// The pipe stays open, and silent, until the plugin ends or this process does.
	var err error
	p.lifeline, err = p.cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := p.cmd.Start(); err != nil {
		return err
	}
	p.pid = p.cmd.Process.Pid
	go func() {
		p.err = p.cmd.Wait()
		stdout.Flush()
		stderr.Flush()
		close(p.exited)
		_ = p.handshakeOut.Close() // never fails
	}()
	return nil
}

// kill ends the plugin and any children that it has, now or as soon as it starts.
func (p *process) kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.doomed = true
	// Signal 0 shows that the process is not reaped, so that the id is still its own.
	if p.pid != 0 && p.cmd.Process.Signal(syscall.Signal(0)) == nil {
		_ = syscall.Kill(-p.pid, syscall.SIGKILL)
		_ = p.cmd.Process.Kill() // in case it left its group
	}
}

// ending says how the process ended.
func (p *process) ending() string {
	<-p.exited
	how := "ended with " + p.cmd.ProcessState.String()
	if last := p.output.lastWords(); last != "" {
		how += fmt.Sprintf(" after printing %q", last)
	}
	return how
}

func (p *process) Wait(context.Context) error {
	<-p.exited
	return p.err
}

func (p *process) Kill(context.Context) error {
	p.kill()
	return nil
}

func (p *process) ID() string {
	if p.pid == 0 {
		return ""
	}
	return strconv.Itoa(p.pid)
}

func (p *process) Name() string                    { return p.cmd.Path }
func (p *process) Stdout() io.ReadCloser           { return p.handshakeIn }
func (p *process) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }
func (p *process) Diagnose(context.Context) string { return "" }

func (p *process) PluginToHost(network, address string) (string, string, error) {
	return network, address, nil
}

func (p *process) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}
