package channel

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/fedcomm/fedcomm/communicator"
)

// The test binary is also the plugin, and a host for tests that kill one.
func TestMain(m *testing.M) {
	if mode, ok := Requested(); ok {
		servePlugin(mode)
	}
	if mode := os.Getenv("TEST_HOST"); mode != "" {
		runHost(mode)
	}
	os.Exit(m.Run())
}

func servePlugin(mode string) {
	switch mode {
	case "chatty":
		fmt.Print("some library says hello\nand does not finish its line")
		fmt.Fprintln(os.Stderr, `{"@message":1}`)
		fmt.Fprintln(os.Stderr, `{"@level":"warn","@message":"structured","rows":1000000}`)
	case "silent":
		time.Sleep(time.Hour)
	case "future":
		fmt.Println("1|99|unix|/nowhere|grpc|")
		time.Sleep(time.Hour)
	case "crashing":
		panic("no such device")
	}
	stdout := os.Stdout
	Serve(func(_ context.Context, config Config) (communicator.Backend, error) {
		switch mode {
		case "chatty":
			for _, w := range []io.Writer{stdout, os.Stdout, os.Stderr} {
				fmt.Fprint(w, strings.Repeat("x", 4<<20), strings.Repeat("a line of output\n", 1000))
			}
		case "late": // by the length of the calls' timeout
			time.Sleep(config.Timeout)
		case "refusing":
			return nil, communicator.Errorf(communicator.ErrPeerLost, 5, "rank 5 is gone")
		}
		return newMirror(mode, config.Settings["farewell"]), nil
	})
	os.Exit(0)
}

// mirror plays rank 0 of 2, with a peer that echoes messages and whose every
// input is the bitwise complement of what lies in the buffer.
type mirror struct {
	mode, farewell string
	messages       chan []byte
}

func newMirror(mode, farewell string) *mirror { return &mirror{mode, farewell, make(chan []byte, 64)} }

const (
	mirrorChunk = 64 << 10
	// A call with one of these operators misbehaves.
	blocks, ignoresContext, crashes = communicator.Min, communicator.Max, communicator.And
)

func (m *mirror) Info() communicator.Info {
	if m.mode == "greedy" {
		return communicator.Info{Size: 2, Window: 1 << 20}
	}
	return communicator.Info{Name: "mirror", Size: 2, ChunkSize: mirrorChunk, Window: 5}
}

func (m *mirror) Send(_ context.Context, _ int, _ uint64, message []byte) error {
	m.messages <- append([]byte{}, message...)
	return nil
}

func (m *mirror) Receive(ctx context.Context, _ int, _ uint64, buf []byte) (int, error) {
	select {
	case message := <-m.messages:
		copy(buf, message)
		return len(message), nil
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func (m *mirror) Extend(_ context.Context, request, reply []byte) (int, error) {
	return copy(reply, strings.ToUpper(string(request))), nil
}

func (m *mirror) Abort(cause *communicator.Error) {
	if m.farewell != "" {
		_ = os.WriteFile(m.farewell, []byte(cause.Code.Error()), 0o600)
	}
}

func (m *mirror) Close() error {
	if m.mode == "clinging" {
		time.Sleep(time.Hour)
	}
	return nil
}

func (m *mirror) OpenGroup(context.Context, communicator.Membership) (communicator.Group, error) {
	return mirrorGroup{}, nil
}

type mirrorGroup struct{}

func (mirrorGroup) Missing(context.Context) ([]int, error) { return []int{1}, nil }
func (mirrorGroup) Fail(*communicator.Error)               {}
func (mirrorGroup) Close() error                           { return nil }

func (mirrorGroup) Run(ctx context.Context, call *communicator.Call, chunks communicator.Chunks) error {
	switch call.Operator {
	case blocks:
		<-ctx.Done()
		return ctx.Err()
	case ignoresContext:
		fmt.Fprintln(os.Stderr, "ignoring the context")
		time.Sleep(time.Hour)
	case crashes:
		panic("the backend has a bug")
	}
	// The window changes from call to call, as a real one does with its link.
	window := 1 + int(call.Number%5)
	for j := range chunks.Len() + window {
		if j >= window {
			if err := chunks.Release(); err != nil {
				return err
			}
		}
		if j >= chunks.Len() {
			continue
		}
		parts, err := chunks.Next()
		if err != nil {
			return err
		}
		for b, part := range parts {
			for i := 0; i < len(part) && call.Output(0, b); i++ {
				part[i] = ^part[i]
				if !call.Input(0, b) {
					part[i] = 0xee
				}
			}
		}
	}
	return nil
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func testCommand(mode string, streamOnly bool) Command {
	return Command{
		Name: "mirror", Path: os.Args[0], Args: []string{ServeFlag + mode}, StreamOnly: streamOnly,
		Env: append(os.Environ(), "GORACE=atexit_sleep_ms=0"), Logger: hclog.NewNullLogger(),
	}
}

func open(ctx context.Context, c Command, settings map[string]string, timeout time.Duration) (*communicator.Comm, error) {
	p, err := Start(ctx, c)
	if err != nil {
		return nil, err
	}
	backend, err := p.Join(ctx, Config{Rank: -1, Logger: c.Logger, Settings: settings})
	if err != nil {
		return nil, err
	}
	return communicator.New(ctx, backend, communicator.Options{Timeout: timeout})
}

func mustOpen(t testing.TB, c Command) *communicator.Comm {
	t.Helper()
	comm, err := open(t.Context(), c, nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = comm.Close() })
	return comm
}

func onBothChannels(t *testing.T, test func(t *testing.T, command func(mode string) Command)) {
	for name, streamOnly := range map[string]bool{"shared memory": false, "grpc": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(mode string) Command { return testCommand(mode, streamOnly) })
		})
	}
}

// runHost prints its plugin's process id, and waits inside a call to be killed.
func runHost(mode string) {
	ctx := context.Background()
	comm, err := open(ctx, testCommand("plain", mode == "grpc"), map[string]string{"farewell": os.Getenv("TEST_FAREWELL")}, 0)
	if err != nil {
		panic(err)
	}
	if mode == "forked" {
		// As after a fork, another process holds all of the host's pipes.
		holder := exec.Command("sleep", "30")
		for fd := range uintptr(64) {
			var stat syscall.Stat_t
			if fd > 2 && syscall.Fstat(int(fd), &stat) == nil && stat.Mode&syscall.S_IFMT == syscall.S_IFIFO {
				holder.ExtraFiles = append(holder.ExtraFiles, os.NewFile(fd, "pipe"))
			}
		}
		if err := holder.Start(); err != nil {
			panic(err)
		}
		defer runtime.KeepAlive(holder)
	}
	fmt.Println(comm.Info().Process)
	panic(communicator.Allreduce(ctx, comm, []int8{1}, blocks))
}
