package training

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fedcomm/fedcomm/internal/boost"
	"github.com/fedcomm/fedcomm/internal/boost/metric"
	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

func TestATerminalGetsABar(t *testing.T) {
	t.Setenv("TERM", "xterm")
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	if err != nil {
		testenv.Missing(t, "a pseudo-terminal")
	}
	defer func() { _ = screen.Close() }()
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	if err != nil || unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0) != nil {
		t.Fatal("cannot set the pseudo-terminal up", err)
	}
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_WRONLY|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	p := newProgress(terminal, 3)
	for round := range 3 {
		p.update(boost.Report{Rounds: round + 1, Train: metric.Report{Values: []metric.Value{{Metric: metric.RMSE, Value: 0.25}}}})
	}
	p.close()
	_ = terminal.Close()
	shown, _ := io.ReadAll(screen) // it ends with an error once the terminal is closed
	if text := string(shown); !strings.Contains(text, "100% |█") || !strings.Contains(text, "RMSE 0.25") || strings.Count(text, "\n") != 1 {
		t.Errorf("%q", text)
	}
}
