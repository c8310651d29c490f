package agents

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/fedcomm/fedcomm/internal/testkit/testenv"
	"github.com/fedcomm/fedcomm/internal/testkit/wanlink"
)

var idle = flag.Duration("idle", time.Second, "how long an idle agent is watched")

// descendants lists the processes that one of this test's has started, and theirs.
func descendants(t *testing.T, pid int) (pids []int) {
	all, err := procfs.AllProcs()
	check(t, err)
	for _, p := range all {
		if stat, err := p.Stat(); err == nil && stat.PPID == pid {
			pids = append(append(pids, p.PID), descendants(t, p.PID)...)
		}
	}
	return pids
}

func running(pid int) bool {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := p.Stat()
	return err == nil && stat.State != "Z"
}

func signalAll(pids []int, signal syscall.Signal) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal) // one may have died with its parent
	}
}

// freezeMidRun stops a site's job once it has a checkpoint, and returns the job's processes.
func (f *federation) freezeMidRun(site int, submitted *process) []int {
	submitted.await("accepted")
	checkpoint := filepath.Join(f.dirs[site], "results", f.last(site, "started").Folder, "checkpoints", "rank-2.checkpoint")
	submitted.await("round ")
	eventually(f.t, "there was a checkpoint", func() bool {
		_, err := os.Stat(checkpoint)
		return err == nil
	})
	job := descendants(f.t, f.agents[site].cmd.Process.Pid)
	signalAll(job, syscall.SIGSTOP)
	return job
}

func TestTheSubmitterGetsTheCleanModelThroughDeathsAndRestarts(t *testing.T) {
	testenv.Slow(t)
	f := prepare(t).start(submitter + heart)
	const train = "train --data site.csv --label disease --rounds 15 --subsample 0.8 --model "
	f.byHand(train + "hand.json")
	// On a slow link, even a fast machine is still training when the fault strikes.
	slow, err := wanlink.Start(f.Address, wanlink.Link{RoundTrip: 20 * time.Millisecond})
	check(t, err)
	t.Cleanup(slow.Close)
	restartHub := func() {
		f.hub.end(syscall.SIGKILL)
		f.startHub()
	}
	for _, fault := range []struct {
		name    string
		strike  func(job []int)
		resumes bool
	}{
		{"the job's process dies", func(job []int) {
			signalAll(job[:1], syscall.SIGKILL)
			signalAll(job[1:], syscall.SIGCONT)
		}, true},
		{"the machine dies, and the hub too", func(job []int) {
			f.agents[2].cmd.Process.Signal(syscall.SIGSTOP) //nolint:errcheck // so that it sees nothing of its job's death
			signalAll(job[1:], syscall.SIGKILL)
			f.agents[2].end(syscall.SIGKILL)
			eventually(t, "the job died with its agent", func() bool { return !running(job[0]) })
			restartHub()
			f.startAgent(2, submitter+heart)
		}, true},
		{"the hub restarts", func(job []int) {
			restartHub()
			signalAll(job, syscall.SIGCONT)
		}, false},
	} {
		t.Log(fault.name)
		check(t, os.RemoveAll(filepath.Join(f.dirs[0], "model.json")))
		submitted := f.submit(train + "model.json communicator_address=" + slow.Address())
		fault.strike(f.freezeMidRun(2, submitted))
		submitted.exits(0)
		f.sameModel()
		var record struct {
			Rounds struct {
				Resumed int `json:"from_checkpoint"`
			}
		}
		check(t, json.Unmarshal([]byte(f.read(0, "model.json.rank-0.record")), &record))
		if (record.Rounds.Resumed > 0) != fault.resumes {
			t.Errorf("%d rounds came from checkpoints:\n%s", record.Rounds.Resumed, submitted.log())
		}
	}
}

func TestAPrivateRunThatIsKilledStaysPaidForAndIsNotRepeated(t *testing.T) {
	testenv.Slow(t)
	f := prepare(t).startPrivately()
	slow, err := wanlink.Start(f.Address, wanlink.Link{RoundTrip: 60 * time.Millisecond})
	check(t, err)
	t.Cleanup(slow.Close)
	const private = "train --label disease --model model.json --ledger own.ledger --epsilon 2.5"
	submitted := f.submit(private + " communicator_address=" + slow.Address())
	eventually(t, "party-2 had paid", func() bool { return strings.Contains(f.read(2, "results", "heart.ledger"), `"train"`) })
	signalAll(descendants(t, f.agents[2].cmd.Process.Pid)[:1], syscall.SIGKILL)
	submitted.exits(1).said("never repeated unasked")
	if _, err := os.Stat(filepath.Join(f.dirs[0], "model.json")); err == nil || len(f.entries(2, "started")) != 1 {
		t.Error("the run made a model, or was repeated")
	}
	f.submit(private).exits(3).said("party-2 refuses (rule epsilon_budget)")
}

func TestNoPartOfAProgramOutlivesItsSubmitterOrItsAgent(t *testing.T) {
	testenv.Slow(t)
	f := prepare(t)
	f.startHub()
	const policy = submitter + "allow_subsets = true\nmin_parties = 1\n[programs.nest]\ncommand = ['sh', '-c', 'sleep 100 & echo ready; wait']\n"
	f.startAgent(1, policy)
	begin := func() (submitted *process, job []int) {
		watched := len(f.entries(1, "watched"))
		submitted = f.run(0, "submit --parties party-1 --program nest --wait 1s")
		eventually(t, "the program ran, and was watched", func() bool {
			return len(f.entries(1, "watched")) > watched && f.result(1, "job.log") != ""
		})
		return submitted, descendants(t, f.agents[1].cmd.Process.Pid)
	}
	ends := func(job []int) {
		t.Helper()
		eventually(t, "the program had ended", func() bool { return !slices.ContainsFunc(job, running) })
	}

	submitted, job := begin()
	submitted.end(syscall.SIGKILL)
	ends(job)
	eventually(t, "the submitter's folder was removed", func() bool {
		left, err := os.ReadDir(f.temporary)
		return err == nil && len(left) == 0
	})

	submitted, job = begin()
	f.agents[1].end(syscall.SIGKILL)
	ends(job)
	submitted.end(syscall.SIGKILL)

	// When the submitter's whole machine dies, nothing is left there to say so.
	f.startAgent(1, policy, "communicator_timeout=2s")
	submitted, job = begin()
	signalAll(descendants(t, submitted.cmd.Process.Pid), syscall.SIGKILL)
	submitted.end(syscall.SIGKILL)
	ends(job)
	eventually(t, "the log said why", func() bool { return f.last(1, "ended").Reason == "its submitter went away" })
}

func TestCtrlCEndsTheJobEverywhere(t *testing.T) {
	testenv.Slow(t)
	f := prepare(t).start(submitter + heart)
	submitted := f.submit("train --data site.csv --label disease --rounds 1000000 --model model.json")
	submitted.await("features;")
	submitted.end(syscall.SIGINT)
	submitted.exits(1).said("stopped at every party")
	for site := 1; site < parties; site++ {
		if left := descendants(t, f.agents[site].cmd.Process.Pid); left != nil || f.last(site, "ended").State == "finished" {
			t.Errorf("party-%d still runs %v", site, left)
		}
	}
	f.submit(train).exits(0)
}

// Processor time is counted in ticks of 10 ms, and does not grow with the machine's load.
func TestAnIdleAgentUsesNoProcessorTime(t *testing.T) {
	testenv.Slow(t)
	f := prepare(t)
	f.startHub()
	f.startAgent(1, submitter+heart)
	used := func() time.Duration {
		agent, err := procfs.NewProc(f.agents[1].cmd.Process.Pid)
		check(t, err)
		stat, err := agent.Stat()
		check(t, err)
		return time.Duration(stat.UTime+stat.STime) * 10 * time.Millisecond
	}
	before := used()
	time.Sleep(*idle)
	spent := used() - before
	t.Logf("%v of processor time in %v", spent, *idle)
	if spent > 50*time.Millisecond {
		t.Error("that is not idle")
	}
}
