package training

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
)

// cluster starts four ranks over tcp with no launcher, which would stop the
// survivors of a failure itself. It returns rank 0's log as it is written.
func (d desk) cluster(flags string) (ranks []*exec.Cmd, progress io.Reader, logs []*bytes.Buffer) {
	address := testenv.FreeAddress(d, "127.0.0.1")
	for rank := range 4 {
		cmd := d.command(fmt.Sprintf("train --data site-{rank}.csv --label diagnosis --model model.json %s communicator=tcp "+
			"communicator_address=%v communicator_world_size=4 communicator_rank=%d", flags, address, rank))
		ranks, logs = append(ranks, cmd), append(logs, new(bytes.Buffer))
		if rank > 0 {
			cmd.Stderr = logs[rank]
		} else if pipe, err := cmd.StderrPipe(); err == nil {
			progress = io.TeeReader(pipe, logs[0])
		}
		if err := cmd.Start(); err != nil {
			d.Fatal(err)
		}
	}
	return ranks, progress, logs
}

func (d desk) allBlameRank3(ranks []*exec.Cmd, progress io.Reader, logs []*bytes.Buffer) {
	_, _ = io.Copy(io.Discard, progress) // it ends with rank 0
	for rank, cmd := range ranks {
		if cmd.Wait() == nil {
			d.Errorf("rank %d succeeded", rank)
		}
		if lines := strings.Split(strings.TrimSpace(logs[rank].String()), "\n"); rank != 3 {
			d.contains(lines[len(lines)-1], "rank 3")
		}
	}
}

func TestEveryRankOfAClusterNamesTheOneWithAMalformedLine(t *testing.T) {
	d := newDesk(t)
	d.write("site-3.csv", d.read("site-2.csv")+"1,2\n")
	d.allBlameRank3(d.cluster(""))
}

func TestEveryRankOfAClusterNamesAKilledTrainer(t *testing.T) {
	d := newDesk(t)
	d.write("site-3.csv", d.read("site-2.csv"))
	ranks, progress, logs := d.cluster("--rounds 1000000 --learning-rate 0.001")
	for lines := bufio.NewScanner(progress); lines.Scan() && !strings.Contains(lines.Text(), "/1000000"); {
	}
	if err := ranks[3].Process.Kill(); err != nil {
		t.Fatal(err)
	}
	d.allBlameRank3(ranks, progress, logs)
}
